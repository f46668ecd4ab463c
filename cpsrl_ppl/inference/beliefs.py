"""Beliefs about the rows and about the rewards, given whatever NUTS samples.

Each can be updated with experience, can give the log evidence of that experience, and can be drawn from exactly.
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import betaln, gammaln
from numpyro.distributions import Distribution

from ..core.experience import Experience
from ..core.runtime import Array, pytree, static
from . import likelihood, sticks, variates
from .sticks import Sticks


@pytree
class GivenRows:
    rows: Array

    def update(self, experience: Experience) -> Self:
        return self

    def log_evidence(self, experience: Experience) -> Array:
        return likelihood.of_rows(self.rows, experience).sum()

    def draw(self, key: Array, dtype: Any) -> Array:
        return self.rows.astype(dtype)


@pytree
class DirichletRows:
    concentration: Array
    parts: variates.Partition | None = None
    lists: Sticks | None = None
    may_be_small: bool = static(default=True)  # some concentration may lie strictly between 0 and 1
    flat: bool = static(default=False)  # every prior concentration is 0 or 1
    slots: int | None = static(default=None)  # in a list, if the prior suits stick-breaking

    def update(self, experience: Experience) -> Self:
        total = self.concentration + experience.tallies
        lists = sticks.gather(self.concentration, experience.tallies, self.slots) if self.slots else None
        return replace(self, concentration=total, parts=variates.partition(total) if self.flat else None, lists=lists)

    def log_evidence(self, experience: Experience) -> Array:
        def log_rising(start: Array, count: Array) -> Array:
            start = jnp.where(count > 0, start, 1)
            return (gammaln(start + count) - gammaln(start)).sum()

        prior = self.concentration
        return log_rising(prior, experience.tallies) - log_rising(prior.sum(-1), experience.visits)

    def draw(self, key: Array, dtype: Any) -> Array:
        """Rows that are not normalised."""
        if self.parts is not None:
            return variates.partitioned_gamma(key, self.parts, dtype)
        if self.lists is not None and dtype == jnp.float32:
            return sticks.draw_rows(key, self.lists)
        return variates.gamma(key, self.concentration, dtype, may_be_small=self.may_be_small, by_rows=True)


@pytree
class GivenRewards:
    payoffs: Array | Distribution

    def update(self, experience: Experience) -> Self:
        return self

    def log_evidence(self, experience: Experience) -> Array:
        """Rewards given as an array are known, however they were computed, so what is paid is no evidence."""
        return likelihood.of_rewards(self.payoffs, experience) if isinstance(self.payoffs, Distribution) else 0.0

    def draw(self, key: Array, dtype: Any = float) -> tuple[Array | Distribution, dict[str, Array]]:
        """The rewards, and the values of the parameters that were drawn for them."""
        return self.payoffs, {}


@pytree
class NormalRewards:
    """reward ~ N(mean, noise² / τ) and mean ~ N(loc, 1 / (strength τ)), where τ is 1 or Gamma(shape, rate)."""

    loc: Array
    strength: Array
    noise: Array
    shape: Array | None = None
    rate: Array | None = None

    def _observe(self, experience: Any) -> tuple[Self, Array]:
        """The posterior, and half the weighted squares that the data add."""
        seen = experience.rewards
        weight, offset = seen.count / self.noise**2, seen.mean - self.loc
        strength = self.strength + weight
        misfit = (seen.deviation / self.noise**2 + self.strength * weight / strength * offset**2) / 2
        after = replace(self, loc=self.loc + weight / strength * offset, strength=strength)
        if self.shape is not None:
            after = replace(after, shape=self.shape + seen.count / 2, rate=self.rate + misfit)
        return after, misfit

    def update(self, experience: Experience) -> Self:
        return self._observe(experience)[0]

    def log_evidence(self, experience: Any) -> Array:
        after, misfit = self._observe(experience)
        fit = -misfit if self.shape is None else after._log_normaliser() - self._log_normaliser()
        spread = experience.rewards.count * jnp.log(jnp.sqrt(2 * jnp.pi) * self.noise)
        return (fit - spread + jnp.log(self.strength / after.strength) / 2).sum()

    def _log_normaliser(self: Any) -> Array:
        return gammaln(self.shape) - self.shape * jnp.log(self.rate)

    def draw(self, key: Array, dtype: Any = float) -> tuple[Distribution, dict[str, Array]]:
        return self.realise(self.seed(key, dtype))

    def seed(self, key: Array, dtype: Any = float) -> tuple[Array, Array | None]:
        """The mean's standard score, and the precision times its rate."""
        score_key, gamma_key = jax.random.split(key)
        gamma = None if self.shape is None else variates.gamma(gamma_key, self.shape, dtype).astype(float)
        return variates.normal(score_key, self.loc.shape, dtype).astype(float), gamma

    def realise(self, seed: tuple[Array, Array | None]) -> tuple[Distribution, dict[str, Array]]:
        score, gamma = seed
        precision = 1.0 if gamma is None else gamma / self.rate
        mean = self.loc + score / jnp.sqrt(self.strength * precision)
        rewards = dist.Normal(mean, self.noise / jnp.sqrt(precision), validate_args=False)
        return rewards, {"mean": mean, "precision": precision, "variance": 1 / precision}


@pytree
class BernoulliRewards:
    """reward ~ Bernoulli(mean) and mean ~ Beta(wins, losses). A fractional reward counts as part of a win."""

    wins: Array
    losses: Array

    def update(self, experience: Any) -> Self:
        wins, losses = likelihood.successes_and_failures(experience.rewards)
        return type(self)(self.wins + wins, self.losses + losses)

    def log_evidence(self, experience: Experience) -> Array:
        after = self.update(experience)
        return (betaln(after.wins, after.losses) - betaln(self.wins, self.losses)).sum()

    def draw(self, key: Array, dtype: Any = float) -> tuple[Distribution, dict[str, Array]]:
        return self.realise(self.seed(key, dtype))

    @property
    def sides(self) -> Array:
        return jnp.stack([self.wins, self.losses], -1)

    def seed(self, key: Array, dtype: Any = float) -> Array:
        return variates.gamma(key, self.sides, dtype, by_rows=True).astype(float)

    def realise(self, seed: Array) -> tuple[Distribution, dict[str, Array]]:
        mean = seed[..., 0] / seed.sum(-1)
        return dist.BernoulliProbs(mean, validate_args=False), {"mean": mean}


type RowBelief = GivenRows | DirichletRows
type RewardBelief = GivenRewards | NormalRewards | BernoulliRewards
