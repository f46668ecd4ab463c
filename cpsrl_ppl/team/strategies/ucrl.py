"""UCRL2 (Jaksch, Ortner and Auer 2010) on pooled counts: every agent gets the same optimistic policy."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ...core.experience import Experience
from ...core.mdp import MDP
from ...core.runtime import Array, root_key
from ...inference.beliefs import BernoulliRewards, GivenRewards, GivenRows
from ...inference.model import Model
from ...inference.nuts import prior_positions
from ...inference.prior import Prior
from ...planning.extended import ExtendedWorld
from .base import Strategy, View


@dataclass(frozen=True)
class UCRL(Strategy):
    """It takes from the prior only the support, whatever is known for certain, and the range of the rewards.

    Args:
        scale: multiplies UCRL2's confidence widths. They are cautious, and 0.1 usually does far better.
        failure: δ, the probability that the widths fail.
        reward_range: the lowest and highest mean reward. By default, what holds 98% of the prior's.
    """

    name = "ucrl"
    shared = True
    scale: float = 1.0
    failure: float = 0.05
    reward_range: tuple[float, float] | None = None

    def __post_init__(self) -> None:
        if not (0 <= self.scale < np.inf and 0 < self.failure < 1):
            raise ValueError(f"scale must not be negative, and failure must lie between 0 and 1, in {self}")
        if self.reward_range is not None:
            low, high = map(float, self.reward_range)
            if not low <= high:
                raise ValueError(f"reward_range must be (lowest, highest), not {self.reward_range}")
            object.__setattr__(self, "reward_range", (low, high))

    def prepared(self, prior: Prior) -> Self:
        model = prior.model
        if self.reward_range is not None:
            return self
        if isinstance(model.rewards, BernoulliRewards):
            return replace(self, reward_range=(0, 1))
        positions = prior_positions(model.latents, np.random.default_rng(0), 64) if model.latents else np.zeros((64, 0))
        means = np.asarray(_mean_rewards(model, root_key(0), positions))[:, model.space.playable]
        tail = 0 if isinstance(model.rewards, GivenRewards) else 0.01
        low, high = np.quantile(means, [tail, 1 - tail])
        return replace(self, reward_range=(low, high))

    def world(self, view: View, key: Array) -> ExtendedWorld:
        model, experience = view.posterior.model, view.experience
        assert self.reward_range is not None
        assert experience.rewards is not None
        (S, A), (low, high) = model.space.shape, self.reward_range
        time = jnp.maximum(experience.visits.sum(), 1)

        def width(constant: float, events: int, seen: Array) -> Array:
            return self.scale * jnp.sqrt(constant * jnp.log(2 * events * time / self.failure) / jnp.maximum(seen, 1))

        rows, radius = experience.tallies.astype(float), width(14 * S, A, experience.visits)
        if isinstance(model.rows, GivenRows):
            rows, radius = model.rows.rows, jnp.zeros((S, A))
        paid = experience.rewards
        hopeful = jnp.minimum(paid.mean + (high - low) * width(3.5, S * A, paid.count), jnp.maximum(paid.mean, high))
        mdp = MDP.assemble(model.space, rows, jnp.where(paid.count > 0, hopeful, high))
        if isinstance(model.rewards, GivenRewards):
            known = MDP.assemble(model.space, rows, model.rewards.payoffs)
            mdp = mdp if known.pays_on_transitions else known
        tolerance = (high - low) / jnp.sqrt(time) * min(self.scale, 1)
        return ExtendedWorld(**vars(view.world_of(mdp)), radius=radius, possible=view.possible, tolerance=tolerance)


@jax.jit
def _mean_rewards(model: Model, key: Array, positions: Array) -> Array:
    prior = model.given(jax.tree.map(jnp.asarray, Experience.empty(model.space)))
    keys = jax.random.split(key, len(positions))
    return jax.lax.map(lambda each: prior.draw(*each)[0].mean_rewards, (keys, positions))
