"""UCRL2 (Jaksch, Ortner and Auer 2010) on pooled counts: every agent gets the same optimistic policy."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from ...beliefs.base import Rows
from ...inference.model import Model
from ...inference.prior import CompiledPrior
from ...planning.extended import ExtendedWorld
from ...priors.fitted import is_scale_free
from ...runtime.arrays import Array
from ...runtime.streams import Stream, key_from
from ...spec.mdp import MDP
from ...spec.statistics import Statistics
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

    def prepared(self, prior: CompiledPrior) -> Self:
        model = prior.model
        if self.reward_range is not None:
            return self
        if is_scale_free(prior.traced.function):
            raise ValueError("a scale_free prior gives UCRL no range for the rewards: set its reward_range")
        if model.rewards and model.rewards.mean_range:
            return replace(self, reward_range=model.rewards.mean_range)
        positions = model.latents.draw(Stream.PRIOR_PROBES.generator(0), 64) if model.latents else np.zeros((64, 0))
        means = np.asarray(prior_mean_rewards(model, model.no_statistics(), positions))[:, model.space.playable]
        tail = 0 if model.knows_rewards else 0.01
        low, high = np.quantile(means, [tail, 1 - tail])
        return replace(self, reward_range=(low, high))

    def world(self, view: View, key: Array) -> ExtendedWorld:
        model, experience = view.model, view.statistics
        assert self.reward_range is not None
        assert experience.rewards is not None
        (S, A), (low, high) = model.space.shape, self.reward_range
        time = jnp.maximum(experience.visits.sum(), 1)

        def width(constant: float, events: int, seen: Array) -> Array:
            return self.scale * jnp.sqrt(constant * jnp.log(2 * events * time / self.failure) / jnp.maximum(seen, 1))

        rows, radius = experience.transition_counts.astype(float), width(14 * S, A, experience.visits)
        if model.knows_transitions:
            rows, radius = view.transitions.mean(), jnp.zeros((S, A))
        paid = experience.rewards
        hopeful = jnp.minimum(paid.mean + (high - low) * width(3.5, S * A, paid.count), jnp.maximum(paid.mean, high))
        rewards = jnp.where(paid.count > 0, hopeful, high)
        # Known rewards on transitions still have unknown means, since the rows are unknown.
        if model.knows_rewards and not MDP.assemble(model.space, rows, view.rewards.mean()).pays_on_transitions:
            rewards = view.rewards.mean()
        tolerance = (high - low) / jnp.sqrt(time) * min(self.scale, 1)
        world = view.world_of(Rows(rows), rewards)
        return ExtendedWorld(**vars(world), radius=radius, possible=view.possible, tolerance=tolerance)


@jax.jit
def prior_mean_rewards(model: Model, nothing: Statistics, positions: Array) -> Array:
    """The mean rewards of prior draws. Their key is fixed, so the range depends on the prior and not on the seed."""
    keys = jax.random.split(key_from(np.random.SeedSequence(0).generate_state(2)), len(positions))
    return jax.lax.map(lambda each: model.given(nothing).draw(*each)[0].mean_rewards, (keys, positions))
