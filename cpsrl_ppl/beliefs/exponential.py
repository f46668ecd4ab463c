"""Exponential rewards, whose rate has a conjugate Gamma prior."""

import jax.numpy as jnp
import numpyro.distributions as dist

from ..runtime.arrays import Array, pytree
from ..spec.domain import RewardDomain
from ..spec.statistics import Moments
from .rates import GammaRate, RateFamily


@pytree
class ExponentialRewards(GammaRate):
    distribution = dist.Exponential

    @staticmethod
    def events_and_exposure(seen: Moments) -> tuple[Array, Array]:
        """Each reward is the waiting time for one event."""
        return seen.count, seen.count * seen.mean

    def mean(self) -> Array:
        """E[1 / λ]. Where the shape is at most 1 that is infinite, so 1 / E[λ] is used instead."""
        return self.rate / (self.shape - (self.shape > 1))

    def skew(self) -> Array:
        """An inverse gamma's grows without bound as the shape falls to 3."""
        return 4 * self.shape**0.5 / jnp.maximum(self.shape - 3, 1)


class Exponential(RateFamily):
    name = "exponential"
    distributions = (dist.Exponential,)
    domain = RewardDomain(low=0.0)
    belief_class = ExponentialRewards
