"""Poisson rewards, whose rate has a conjugate Gamma prior."""

import numpyro.distributions as dist

from ..runtime.arrays import Array, pytree
from ..spec.domain import RewardDomain
from ..spec.statistics import Moments
from .rates import GammaRate, RateFamily


@pytree
class PoissonRewards(GammaRate):
    distribution = dist.Poisson

    @staticmethod
    def events_and_exposure(seen: Moments) -> tuple[Array, Array]:
        """Each reward counts the events in one unit of time."""
        return seen.count * seen.mean, seen.count

    def mean(self) -> Array:
        return self.shape / self.rate


class Poisson(RateFamily):
    name = "poisson"
    distributions = (dist.Poisson,)
    domain = RewardDomain(low=0.0, high=2.0**53, whole=True)  # beyond it, floats skip whole numbers
    belief_class = PoissonRewards
