"""Bernoulli rewards, whose probability has a conjugate Beta prior. A fractional reward is that share of a success."""

from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import betaln

from ..runtime.arrays import Array, pytree
from ..spec.domain import RewardDomain
from ..spec.statistics import Moments, Statistics
from . import variates
from .base import Parameters, RewardBelief, RewardDraw, RewardFamily, times_log
from .exchangeable import Histogram


@pytree
class BernoulliRewards(RewardBelief):
    """reward ~ Bernoulli(p) and p ~ Beta(successes, failures)."""

    mean_range = (0, 1)

    successes: Array
    failures: Array

    def update(self, statistics: Any) -> Self:
        successes, failures = _successes_and_failures(statistics.rewards)
        return type(self)(self.successes + successes, self.failures + failures)

    def log_evidence(self, statistics: Statistics) -> Array:
        after = self.update(statistics)
        return (betaln(after.successes, after.failures) - betaln(self.successes, self.failures)).sum()

    @staticmethod
    def condense(statistics: Any, groups: int) -> list[Histogram]:
        seen = statistics.rewards
        successes = (seen.count * seen.mean.clip(0, 1)).round(6)  # a running mean leaves whole numbers a little off
        return [Histogram.of(table, groups) for table in (successes, seen.count - successes, seen.count)]

    def condensed_log_evidence(self, summary: list[Histogram]) -> Array:
        successes, failures, trials = summary
        outcomes = successes.log_rising(self.successes) + failures.log_rising(self.failures)
        return outcomes - trials.log_rising(self.successes + self.failures)

    def sample(self, key: Array, dtype: Any = float) -> RewardDraw:
        """Only the ratio of the two gamma variates matters here, so their sum need not be drawn."""
        return self.realise({"gammas": variates.gamma(key, self._shapes, dtype, by_rows=True).astype(float)})

    def draw_noise(self, key: Array, dtype: Any = float) -> Parameters:
        shapes = self._shapes
        return {
            "gammas": variates.row_gammas(key, shapes, lambda key: variates.gamma(key, shapes, dtype, by_rows=True))
        }

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        gained = jnp.maximum(self.update(now)._shapes - self.update(earlier)._shapes, 0)
        return {"gammas": noise["gammas"] + variates.gamma(key, gained, float)}

    def realise(self, noise: Parameters) -> RewardDraw:
        probs = noise["gammas"][..., 0] / noise["gammas"].sum(-1)
        return RewardDraw(dist.BernoulliProbs(probs, validate_args=False), {"probs": probs})

    def mean(self) -> Array:
        return self.successes / (self.successes + self.failures)

    def spread(self) -> Array:
        total = self.successes + self.failures
        return (self.successes * self.failures / (total + 1)) ** 0.5 / total

    def skew(self) -> Array:
        return 2 * (1 - 2 * self.mean()) / (self.successes + self.failures + 2) / self.spread()

    def parameters(self) -> Parameters:
        return {"successes": self.successes, "failures": self.failures}

    @property
    def _shapes(self) -> Array:
        return jnp.stack([self.successes, self.failures], -1)


class Bernoulli(RewardFamily):
    name = "bernoulli"
    distributions = (dist.BernoulliProbs, dist.BernoulliLogits)
    domain = RewardDomain(0.0, 1.0)
    conjugate = ("probs", dist.Beta)

    def log_likelihood(self, rewards: Any, statistics: Any) -> Array:
        successes, failures = _successes_and_failures(statistics.rewards)
        if type(rewards) is dist.BernoulliLogits:
            return successes * jax.nn.log_sigmoid(rewards.logits) + failures * jax.nn.log_sigmoid(-rewards.logits)
        return times_log(successes, rewards.probs) + times_log(failures, 1 - rewards.probs)

    def belief(self, sites: dict[str, Parameters], rewards: Parameters) -> BernoulliRewards:
        return BernoulliRewards(sites["probs"]["concentration1"], sites["probs"]["concentration0"])


def _successes_and_failures(seen: Moments) -> tuple[Array, Array]:
    mean = jnp.clip(seen.mean, 0, 1)
    return seen.count * mean, seen.count * (1 - mean)
