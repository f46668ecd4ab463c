"""Log-normal rewards, which are learnt from the moments of their logarithms."""

from typing import Any

import numpyro.distributions as dist

from ..runtime.arrays import Array
from ..spec.domain import ABOVE_ZERO, RewardDomain
from .base import RewardFamily
from .normal import gaussian_log_likelihood


class LogNormal(RewardFamily):
    name = "log-normal"
    distributions = (dist.LogNormal,)
    statistics = ("rewards", "log_rewards")
    domain = RewardDomain(low=ABOVE_ZERO)

    def log_likelihood(self, rewards: Any, statistics: Any) -> Array:
        logs = statistics.log_rewards
        return gaussian_log_likelihood(rewards.loc, rewards.scale, logs) - logs.count * logs.mean
