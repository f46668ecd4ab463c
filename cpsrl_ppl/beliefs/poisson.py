"""Poisson rewards, whose rate has a conjugate Gamma prior."""

import numpy as np
import numpyro.distributions as dist
import scipy.special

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

    def skew(self) -> Array:
        return 2 / self.shape**0.5


class Poisson(RateFamily):
    name = "poisson"
    distributions = (dist.Poisson,)
    domain = RewardDomain(low=0.0, high=2.0**53, whole=True)  # beyond it, floats skip whole numbers
    belief_class = PoissonRewards

    def log_constant(self, rewards: np.ndarray | None) -> float:
        if rewards is None:
            raise ValueError("the evidence for Poisson rewards needs the single rewards, which were not kept")
        return -scipy.special.gammaln(rewards + 1).sum()
