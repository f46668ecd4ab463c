"""What families share if their one parameter is a rate λ, with a likelihood of λ^events exp(-λ exposure)."""

from dataclasses import dataclass
from typing import Any, ClassVar, Self

import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from ..runtime.arrays import Array
from ..spec.statistics import Moments, Statistics
from . import variates
from .base import Parameters, RewardBelief, RewardDraw, RewardFamily, log_gamma_normaliser, times_log


@dataclass(frozen=True, eq=False)
class GammaRate(RewardBelief):
    """λ ~ Gamma(shape, rate). A subclass says what counts as events and exposure, and which rewards λ gives."""

    distribution: ClassVar[type[Distribution]]

    shape: Array
    rate: Array

    @staticmethod
    def events_and_exposure(seen: Moments) -> tuple[Array, Array]:
        raise NotImplementedError

    def update(self, statistics: Any) -> Self:
        events, exposure = self.events_and_exposure(statistics.rewards)
        return type(self)(self.shape + events, self.rate + exposure)

    def log_evidence(self, statistics: Statistics) -> Array:
        after = self.update(statistics)
        return (log_gamma_normaliser(after.shape, after.rate) - log_gamma_normaliser(self.shape, self.rate)).sum()

    def draw_noise(self, key: Array, dtype: Any = float) -> Parameters:
        """Always in float64, since a vague prior gives rates that float32 would round to the same number."""
        return {"gamma": variates.gamma(key, self.shape, float)}

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        gained = jnp.maximum(self.update(now).shape - self.update(earlier).shape, 0)
        return {"gamma": noise["gamma"] + variates.gamma(key, gained, float)}

    def realise(self, noise: Parameters) -> RewardDraw:
        rate = noise["gamma"] / self.rate
        return RewardDraw(self.distribution(rate, validate_args=False), {"rate": rate})

    def spread(self) -> Array:
        return self.mean() / self.shape**0.5

    def parameters(self) -> Parameters:
        name = self.distribution.__name__.lower()
        return {f"{name}_shape": self.shape, f"{name}_rate": self.rate}


class RateFamily(RewardFamily):
    conjugate = ("rate", dist.Gamma)
    belief_class: ClassVar[type[GammaRate]]

    def log_likelihood(self, rewards: Any, statistics: Any) -> Array:
        events, exposure = self.belief_class.events_and_exposure(statistics.rewards)
        return times_log(events, rewards.rate) - exposure * rewards.rate

    def belief(self, sites: dict[str, Parameters], rewards: Parameters) -> GammaRate:
        return self.belief_class(sites["rate"]["concentration"], sites["rate"]["rate"])
