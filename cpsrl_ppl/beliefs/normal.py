"""Normal rewards. The conjugate prior is Normal for the mean, or Normal-Gamma for the mean and the precision."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist

from ..ppl.dependencies import Dependencies
from ..runtime import philox
from ..runtime.arrays import Array, pytree
from ..spec.domain import ANY_REWARD
from ..spec.statistics import Moments, Statistics
from . import variates
from .base import Parameters, RewardBelief, RewardDraw, RewardFamily, log_gamma_normaliser
from .exchangeable import Histogram

# The sites that can scale the noise: their role, and the power of the site by which the noise grows.
_SCALES: dict[Any, tuple[str, float]] = {dist.Gamma: ("precision", -0.5), dist.InverseGamma: ("variance", 0.5)}


@pytree
class NormalRewards(RewardBelief):
    """reward ~ N(mean, noise² / τ) and mean ~ N(loc, 1 / (precision τ)), where τ is 1 or Gamma(shape, rate)."""

    signed = ("mean_loc",)

    loc: Array
    precision: Array
    noise: Array
    shape: Array | None = None
    rate: Array | None = None

    def update(self, statistics: Statistics) -> Self:
        return self._observe(statistics)[0]

    def log_evidence(self, statistics: Any) -> Array:
        after, misfit = self._observe(statistics)
        fit = -misfit
        if self.shape is not None:
            fit = log_gamma_normaliser(after.shape, after.rate) - log_gamma_normaliser(self.shape, self.rate)
        spread = statistics.rewards.count * jnp.log(jnp.sqrt(2 * jnp.pi) * self.noise)
        return (fit - spread + jnp.log(self.precision / after.precision) / 2).sum()

    @staticmethod
    def condense(statistics: Any, groups: int) -> tuple[Histogram, np.ndarray]:
        """By the number of rewards: sums over the groups' means, taken from each pair's overall mean for accuracy."""
        seen = statistics.rewards
        count, mean = (table.reshape(groups, -1, table.shape[-1]) for table in (seen.count, seen.mean))
        centre = (count * mean).sum(0, keepdims=True) / count.sum(0).clip(1)
        return Histogram.of(seen.count, groups, mean - centre, (mean - centre) ** 2, seen.sum_sq_dev), centre

    def condensed_log_evidence(self, summary: tuple[Histogram, Array]) -> Array:
        """Only for a known τ. A group's mean of n rewards is then N(loc, 1 / precision + noise² / n)."""
        (count, groups, (first, second, within)), offset = summary[0], summary[1][0] - self.loc
        weight = count / self.noise**2
        growth, between = 1 + weight / self.precision, second + offset * (2 * first + groups * offset)
        spread = (groups * count).sum(0) * jnp.log(jnp.sqrt(2 * jnp.pi) * self.noise)
        return -(within / self.noise**2 + weight / growth * between + groups * jnp.log(growth)).sum() / 2 - spread.sum()

    def draw_noise(self, key: Array, dtype: Any = float) -> Parameters:
        """The mean's standard score and, if τ is learnt, τ times its rate."""
        score_key, gamma_key = philox.split(key, dtype)
        noise = {"score": philox.normal(score_key, self.loc.shape, dtype).astype(float)}
        if self.shape is not None:
            noise["gamma"] = variates.gamma(gamma_key, self.shape, dtype).astype(float)
        return noise

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        """Mix the old score with a fresh normal, giving it the share old precision / new precision of the variance."""
        old: Any = self.update(earlier)
        new, (score_key, gamma_key) = self.update(now), jax.random.split(key)
        share, fresh = jnp.minimum(old.precision / new.precision, 1), jax.random.normal(score_key, self.loc.shape)
        moved = {"score": jnp.sqrt(share) * noise["score"] + jnp.sqrt(1 - share) * fresh}
        if self.shape is not None:
            moved["gamma"] = noise["gamma"] + variates.gamma(gamma_key, new.shape - old.shape, float)
        return moved

    def realise(self, noise: Parameters) -> RewardDraw:
        tau = 1.0 if self.shape is None else noise["gamma"] / self.rate
        mean = self.loc + noise["score"] / jnp.sqrt(self.precision * tau)
        rewards = dist.Normal(mean, self.noise / jnp.sqrt(tau), validate_args=False)
        return RewardDraw(rewards, {"loc": mean, "precision": tau, "variance": 1 / tau})

    def mean(self) -> Array:
        return self.loc

    def spread(self) -> Array:
        return (self.precision * (1 if self.shape is None else self.shape / self.rate)) ** -0.5

    def parameters(self) -> Parameters:
        scale = {} if self.shape is None else {"gamma_shape": self.shape, "gamma_rate": self.rate}
        return {"mean_loc": self.loc, "mean_precision": self.precision, "noise": self.noise} | scale

    def _observe(self, statistics: Any) -> tuple[Self, Array]:
        """The posterior, and half the weighted sum of squares that the data add."""
        seen = statistics.rewards
        weight, offset = seen.weight / self.noise**2, seen.mean - self.loc
        precision = self.precision + weight
        misfit = (seen.sum_sq_dev / self.noise**2 + self.precision * (weight / precision) * offset**2) / 2
        after = replace(self, loc=self.loc + weight / precision * offset, precision=precision)
        if self.shape is not None:
            after = replace(after, shape=self.shape + seen.count / 2, rate=self.rate + misfit)
        return after, misfit


class Normal(RewardFamily):
    name = "normal"
    distributions = (dist.Normal,)
    domain = ANY_REWARD
    conjugate = ("loc", dist.Normal)

    def log_likelihood(self, rewards: Any, statistics: Any) -> Array:
        return gaussian_log_likelihood(rewards.loc, rewards.scale, statistics.rewards)

    def exact_sites(self, graph: Dependencies) -> dict[str, str]:
        """The mean, and also a site that scales the noise and the mean's prior alike and does nothing else."""
        if not (roles := super().exact_sites(graph)):
            return {}
        noise, mean = ("rewards", "scale"), ("site", roles["loc"])
        for site in sorted(graph.parents(*noise)):
            role, power = _SCALES.get(graph.family(site), (None, None))
            alone = graph.readers(site) == {noise, mean} and not graph.reads(mean, site, "loc")
            of_noise, of_mean = graph.term(noise, site), graph.term(mean, site, "scale")
            if not (role and alone and of_noise and of_mean and of_noise.power == of_mean.power == power):
                continue
            sizes = {np.prod(graph.shapes[each]) for each in (site, roles["loc"])}
            entries: Any = graph.entries(noise, site), graph.entries(("rewards", "loc"), roles["loc"])
            if of_mean.in_order and len(sizes) == 1 and np.array_equal(*entries):
                return roles | {role: site}
        return roles

    def belief(self, sites: dict[str, Parameters], rewards: Parameters) -> NormalRewards:
        mean, scale = sites["loc"], sites.get("precision") or sites.get("variance") or {}
        return NormalRewards(
            mean["loc"], mean["scale"] ** -2, rewards["scale"], scale.get("concentration"), scale.get("rate")
        )


def gaussian_log_likelihood(loc: Array, scale: Array, seen: Moments) -> Array:
    scale = jnp.where(seen.count > 0, scale, 1)
    squares = seen.sum_sq_dev + seen.count * (seen.mean - loc) ** 2
    return -squares / (2 * scale**2) - seen.count * jnp.log(jnp.sqrt(2 * jnp.pi) * scale)
