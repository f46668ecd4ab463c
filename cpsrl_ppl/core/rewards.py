"""Reward distributions over `[S, A]`: their means, and their draws and densities at chosen pairs."""

import inspect

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from numpyro.distributions import Distribution
from numpyro.distributions.constraints import is_dependent

from .runtime import Array, namespace

# For these the mean is a parameter, read as it is so that float64 survives outside `x64`.
_MEAN_PARAMETER = {dist.Normal: "loc", dist.BernoulliProbs: "probs", dist.Poisson: "rate"}


def unwrapped(distribution: Distribution) -> Distribution:
    """The distribution under any `expand` or `to_event`."""
    while isinstance(distribution, dist.ExpandedDistribution | dist.Independent):
        distribution = distribution.base_dist
    return distribution


def mean_of(rewards: Distribution, shape: tuple[int, ...]) -> Array:
    rewards = unwrapped(rewards)
    try:
        mean = getattr(rewards, _MEAN_PARAMETER.get(type(rewards), "mean"))
    except NotImplementedError:
        name = type(rewards).__name__
        raise ValueError(f"planning needs mean rewards, and NumPyro gives no mean for {name}") from None
    xp = namespace(mean)
    return xp.broadcast_to(xp.asarray(mean, float), shape)


def full_size(payoffs: Array | Distribution, shape: tuple[int, int]) -> Array | Distribution:
    """With every parameter spread over `[S, A]`, so that stacking several gives a batch."""
    if not isinstance(payoffs, Distribution):
        return payoffs
    return _pick(payoffs, shape, jnp.arange(shape[0] * shape[1]).reshape(shape)) or payoffs


def sample_at(rewards: Distribution, shape: tuple[int, int], key: Array, pairs: Array) -> Array:
    """One reward for each flat pair index."""
    if picked := _pick(rewards, shape, pairs):
        return picked.sample(key).astype(float)
    tables = rewards.expand(shape).sample(key, pairs.shape).reshape(len(pairs), -1)
    return tables[jnp.arange(len(pairs)), pairs].astype(float)


def log_prob_at(rewards: Distribution, shape: tuple[int, int], pairs: Array, values: Array) -> Array:
    """The log density of each value at its flat pair index."""

    def density(distribution: Distribution, value: Array) -> Array:
        return jnp.where(distribution.support(value), distribution.log_prob(value), -jnp.inf)

    if picked := _pick(rewards, shape, pairs):
        return density(picked, values)
    return jax.vmap(lambda pair, value: density(rewards.expand(shape), value).ravel()[pair])(pairs, values)


def _pick(rewards: Distribution, shape: tuple[int, int], pairs: Array) -> Distribution | None:
    """The distribution at just these pairs, if scalar parameters alone define it, as in all but compounds."""
    rewards = unwrapped(rewards)
    family, names = type(rewards), rewards.arg_constraints.keys()
    scalar = all(is_dependent(c) or c.event_dim == 0 for c in rewards.arg_constraints.values())
    if not scalar or names != set(inspect.signature(family).parameters) - {"validate_args", "is_sparse"}:
        return None
    values = {name: jnp.broadcast_to(getattr(rewards, name), shape).ravel()[pairs] for name in names}
    return family(**values, validate_args=False)
