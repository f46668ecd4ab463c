"""Gamma rewards, which are learnt from their mean and the mean of their logarithms."""

from typing import Any

import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import gammaln

from ..runtime.arrays import Array
from ..spec.domain import ABOVE_ZERO, RewardDomain
from .base import RewardFamily


class Gamma(RewardFamily):
    name = "gamma"
    distributions = (dist.Gamma,)
    statistics = ("rewards", "log_rewards")
    domain = RewardDomain(low=ABOVE_ZERO)

    def log_likelihood(self, rewards: Any, statistics: Any) -> Array:
        seen, logs = statistics.rewards, statistics.log_rewards
        shape, rate = (jnp.where(seen.count > 0, x, 1.0) for x in (rewards.concentration, rewards.rate))
        return seen.count * (shape * jnp.log(rate) - gammaln(shape) + (shape - 1) * logs.mean - rate * seen.mean)
