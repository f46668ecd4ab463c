"""Optimistic posterior sampling (Agrawal and Jia 2017) on pooled counts.

Theorem 4.3 of Chen et al. rests on this algorithm. The details here are those of Agrawal and Jia.
Each pair gets ψ sampled rows, and the agent solves the MDP whose ψA actions choose among them.
"""

import math
from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp

from ...beliefs import variates
from ...beliefs.base import Rows
from ...planning.world import World
from ...runtime.arrays import Array
from ...runtime.checks import whole_number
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
        def one(key: Array) -> World:
            rows_key, rewards_key = jax.random.split(key)
            weights = view.transitions.mean() if view.model.knows_transitions else self._rows(view, rows_key)
            return view.world_of(Rows(weights), view.rewards.sample(rewards_key, jnp.float32).rewards)

        worlds = jax.lax.map(one, jax.random.split(key, self.samples))
        by_action = ("weights", "scale", "successors", "rewards")
        stacked = {name: table for name in by_action if (table := getattr(worlds, name)) is not None}
        first = jax.tree.map(lambda table: table[0], worlds)
        return replace(first, **{name: jnp.concatenate(list(table), 1) for name, table in stacked.items()})

    def _rows(self, view: View, key: Array) -> Array:
        counts, visits, mask = view.statistics.transition_counts, view.statistics.visits[..., None], view.possible
        dirichlet_key, target_key = jax.random.split(key)
        successors = jnp.maximum(mask.sum(-1, keepdims=True), 1)
        shapes = jnp.where(mask, (counts + (self.boost or 1 / successors)) / self.damping, 0)
        sampled = variates.gamma(dirichlet_key, shapes, jnp.float32, by_rows=True)

        seen = jnp.maximum(visits, 1)
        empirical, slack = counts / seen, 3 * math.log(4 * len(mask)) / seen
        lowered = jnp.maximum(empirical - jnp.sqrt(empirical * slack) - slack, 0)
        target = mask & (mask.cumsum(-1) == jax.random.randint(target_key, visits.shape, 1, successors + 1))
        simple = lowered + target * (1 - lowered.sum(-1, keepdims=True))
        return jnp.where(visits >= self.threshold, sampled, simple.astype(jnp.float32))
