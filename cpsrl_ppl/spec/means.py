"""The means of reward distributions, including some for which NumPyro has none, or an inaccurate one."""

import functools
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax.scipy.special import log_ndtr
from jax.scipy.stats import norm
from numpyro.distributions import Distribution
from numpyro.distributions.transforms import AffineTransform

from ..runtime.arrays import Array, array_module

# For these the mean is a parameter, read as it is so that float64 survives outside `with_float64`.
_MEAN_PARAMETER = {dist.Normal: "loc", dist.BernoulliProbs: "probs", dist.Poisson: "rate"}
_TRUNCATED = dist.LeftTruncatedDistribution | dist.RightTruncatedDistribution | dist.TwoSidedTruncatedDistribution


def unwrapped(distribution: Distribution) -> Distribution:
    """The distribution under any `expand` or `to_event`."""
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def mean_of(rewards: Distribution, shape: tuple[int, ...]) -> Array:
    try:
        mean = _mean(rewards)
    except NotImplementedError:
        raise ValueError(
            f"planning needs mean rewards, and NumPyro gives no mean for this {type(unwrapped(rewards)).__name__}: "
            "supply one, as in cp.WithMean(distribution, mean)"
        ) from None
    xp = array_module(mean)
    return xp.broadcast_to(xp.asarray(mean, float), shape)


def is_affine(distribution: Distribution) -> bool:
    """Whether it only shifts and scales its base distribution."""
    is_transformed = type(distribution) is dist.TransformedDistribution
    return is_transformed and all(type(each) is AffineTransform for each in distribution.transforms)


def _mean(distribution: Distribution) -> Array:
    inner: Any = unwrapped(distribution)
    if type(inner) in (dist.CategoricalProbs, dist.CategoricalLogits, dist.OrderedLogistic):
        return (inner.probs * np.arange(inner.probs.shape[-1])).sum(-1)
    if isinstance(inner, _TRUNCATED) and type(inner.base_dist) is dist.Normal:
        return _truncated_normal(inner.base_dist, getattr(inner, "low", -np.inf), getattr(inner, "high", np.inf))
    if is_affine(inner):
        return functools.reduce(lambda mean, transform: transform(mean), inner.transforms, _mean(inner.base_dist))
    if type(inner) is dist.MixtureSameFamily:
        return (inner.mixing_distribution.probs * _mean(inner.component_distribution)).sum(-1)
    if type(inner) is dist.MixtureGeneral:
        weights = inner.mixing_distribution.probs
        return sum(weights[..., k] * _mean(each) for k, each in enumerate(inner.component_distributions))
    return getattr(inner, _MEAN_PARAMETER.get(type(inner), "mean"))


def _truncated_normal(normal: Any, low: Array, high: Array) -> Array:
    """In logarithms, and mirrored so that the interval lies to the left, where far tails keep their precision."""
    a, b = (low - normal.loc) / normal.scale, (high - normal.loc) / normal.scale
    mirrored = a > -b
    a, b = jnp.where(mirrored, -b, a), jnp.where(mirrored, -a, b)
    log_mass = log_ndtr(b) + jnp.log1p(-jnp.exp(log_ndtr(a) - log_ndtr(b)))
    score = jnp.exp(norm.logpdf(a) - log_mass) - jnp.exp(norm.logpdf(b) - log_mass)
    return jnp.clip(normal.loc + normal.scale * jnp.where(mirrored, -score, score), low, high)
