"""Optimistic posterior sampling (Agrawal and Jia 2017) on pooled counts.

This is our reconstruction of the algorithm behind Theorem 4.3 of Chen et al., whose appendix we have not seen.
Each pair gets ψ sampled rows, and the agent solves the MDP whose ψA actions choose among them.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp

from ...core.checks import whole_number
from ...core.mdp import MDP
from ...core.runtime import Array
from ...inference import variates
from ...inference.beliefs import GivenRows
from ...planning.world import World
from .base import Strategy, View


@dataclass(frozen=True)
class Optimistic(Strategy):
    """The defaults are practical ones; `Optimistic.theory` gives the theorem's.

    Args:
        samples: ψ, the rows drawn for each pair.
        threshold: η. A pair seen this often gets Dirichlet((N + boost) / damping) rows. Another gets its empirical
            row, lowered by a confidence width, with the freed mass on one random successor.
        boost: ω. By default 1 over the number of successors.
        damping: κ, which widens the Dirichlet.
    """

    name = "optimistic"
    samples: int = 2
    threshold: float = 1
    boost: float | None = None
    damping: float = 1.0

    def __post_init__(self) -> None:
        whole_number("samples", self.samples)
        if not (self.threshold >= 0 and self.damping > 0 and (self.boost is None or self.boost > 0)):
            raise ValueError(f"boost and damping must be positive, and threshold not negative, in {self}")

    @classmethod
    def theory(cls, states: int, actions: int, steps: int, agents: int = 1, failure: float = 0.05) -> Self:
        """The constants under which the regret bound fails with probability at most `failure`."""
        total = agents * steps
        boost = math.log(total / failure)
        threshold = math.sqrt(total * states / actions) + 12 * boost * states**4
        return cls(math.ceil(states * math.log(states * actions / failure)), threshold, boost, boost)

    def world(self, view: View, key: Array) -> World:
        rows, rewards = view.posterior.beliefs(view.position)
        space, rows_are_known = view.posterior.model.space, isinstance(view.posterior.model.rows, GivenRows)

        def one(key: Array) -> World:
            rows_key, rewards_key = jax.random.split(key)
            weights = rows.draw(key, jnp.float32) if rows_are_known else self._rows(view, rows_key)
            return view.world_of(MDP.assemble(space, weights, rewards.draw(rewards_key, jnp.float32)[0]))

        worlds = jax.lax.map(one, jax.random.split(key, self.samples))
        by_action = ("weights", "scale", "successors", "rewards")
        stacked = {name: table for name in by_action if (table := getattr(worlds, name)) is not None}
        first = jax.tree.map(lambda table: table[0], worlds)
        return replace(first, **{name: jnp.concatenate(list(table), 1) for name, table in stacked.items()})

    def _rows(self, view: View, key: Array) -> Array:
        tallies, visits, mask = view.experience.tallies, view.experience.visits[..., None], view.possible
        dirichlet_key, target_key = jax.random.split(key)
        successors = jnp.maximum(mask.sum(-1, keepdims=True), 1)
        shapes = jnp.where(mask, (tallies + (self.boost or 1 / successors)) / self.damping, 0)
        sampled = variates.gamma(dirichlet_key, shapes, jnp.float32, by_rows=True)

        seen = jnp.maximum(visits, 1)
        empirical, slack = tallies / seen, 3 * math.log(4 * len(mask)) / seen
        lowered = jnp.maximum(empirical - jnp.sqrt(empirical * slack) - slack, 0)
        target = mask & (mask.cumsum(-1) == jax.random.randint(target_key, visits.shape, 1, successors + 1))
        simple = lowered + target * (1 - lowered.sum(-1, keepdims=True))
        return jnp.where(visits >= self.threshold, sampled, simple.astype(jnp.float32))
