"""The coordinates in which samplers see a site: unconstrained ones if it is continuous, and else its values.

With `format_1`, they are those of the release that wrote that format, in which its files hold them.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import betaln, gammaln
from numpyro.distributions import Distribution, biject_to

from ..runtime.arrays import Array
from ..spec.means import unwrapped

_LOG_FLOOR = -600.0  # a positive value goes no lower, so that a power of it still fits in a float


def shape_of(distribution: Distribution, format_1: bool) -> tuple[int, ...]:
    if distribution.is_discrete:
        return distribution.shape()
    if not format_1 and (base := _base_of(distribution)):
        return shape_of(base, format_1)
    return biject_to(distribution.support).inverse_shape(distribution.shape())


def constrain(distribution: Distribution, free: Array, format_1: bool) -> tuple[Array, Array]:
    """The site's value at these coordinates, and the log density of the coordinates."""
    inner: Any = unwrapped(distribution)
    if distribution.is_discrete:
        value = jnp.round(lax.stop_gradient(free)).astype(int)
        return value, log_prob(distribution, value)
    if type(inner) is dist.Dirichlet:
        return _break_sticks(*_stick_parameters(distribution), free, 0 if format_1 else math.log(2 * math.pi) / 2)
    if type(inner) in (
        dist.Gamma,
        dist.InverseGamma,
    ):  # in logarithms, as a vague one has most of its mass below 1e-300
        log_gamma = free if type(inner) is dist.Gamma else -free
        shape, rate = inner.concentration * 1.0, inner.rate * 1.0
        density = shape * (log_gamma + jnp.log(rate)) - rate * jnp.exp(log_gamma) - gammaln(shape)
        return jnp.exp(jnp.clip(free, _LOG_FLOOR, -_LOG_FLOOR)), density.sum()
    if not format_1 and (base := _base_of(distribution)):
        value, density = constrain(base, free, format_1)
        return functools.reduce(lambda x, transform: transform(x), inner.transforms, value), density
    bijection = biject_to(distribution.support)
    value = bijection(free)
    return value, distribution.log_prob(value).sum() + bijection.log_abs_det_jacobian(free, value).sum()


def draw(distribution: Distribution, key: Array, format_1: bool) -> Array:
    """The coordinates of a draw from the site's distribution."""
    inner: Any = unwrapped(distribution)
    if distribution.is_discrete:
        return distribution.sample(key).astype(float)
    if type(inner) is dist.Dirichlet:
        sides = jnp.stack(_stick_parameters(distribution))
        gamma_key, spare_key = jax.random.split(key)
        left, right = jax.random.loggamma(gamma_key, jnp.where(sides > 0, sides, 1))
        spare = jax.random.normal(spare_key, left.shape)
        return jnp.where((sides > 0).all(0), 2 * jnp.arcsinh((left - right) / 2), spare)
    if not format_1 and (base := _base_of(distribution)):
        return draw(base, key, format_1)
    free = biject_to(distribution.support).inv(distribution.sample(key))
    if type(inner) in (dist.Gamma, dist.InverseGamma):  # beyond the floor, the logarithm has an exponential tail
        beyond = jax.random.exponential(jax.random.fold_in(key, 2**31), free.shape) / inner.concentration
        return jnp.where(abs(free) < -_LOG_FLOOR, free, jnp.sign(free) * (beyond - _LOG_FLOOR))
    return free


def log_prob(distribution: Distribution, value: Array) -> Array:
    """Of a whole site's value: minus infinity outside the support, and where NumPyro would clip a probability of 0."""
    inner: Any = unwrapped(distribution)
    if type(inner) is dist.CategoricalProbs:
        probs = jnp.broadcast_to(inner.probs, (*value.shape, inner.probs.shape[-1]))
        density = jnp.log(jnp.take_along_axis(probs, value[..., None], -1, mode="clip"))
    elif type(inner) is dist.BernoulliProbs:
        density = jnp.log(jnp.where(value == 1, inner.probs, 1 - inner.probs))
    elif type(inner) is dist.Dirichlet:  # over the entries that are possible
        shapes = jnp.broadcast_to(inner.concentration, value.shape).astype(float)
        each = jnp.where(shapes > 0, (shapes - 1) * jnp.log(value) - gammaln(shapes), 0)
        return (each.sum(-1) + jnp.where(shapes.any(-1), gammaln(shapes.sum(-1)), 0)).sum()
    else:
        density = distribution.log_prob(value)
    return jnp.where(jnp.all(distribution.support(value)), density.sum(), -jnp.inf)


def _base_of(distribution: Distribution) -> Distribution | None:
    """For a transformed distribution, its base. That knows the true support, which NumPyro's transforms forget."""
    inner: Any = unwrapped(distribution)
    if type(inner) is not dist.TransformedDistribution:
        return None
    shape = functools.reduce(
        lambda shape, each: each.inverse_shape(shape), inner.transforms[::-1], distribution.shape()
    )
    return inner.base_dist.expand(shape[: len(shape) - inner.base_dist.event_dim])


def _stick_parameters(distribution: Distribution) -> tuple[Array, Array]:
    """Entry k takes a Beta(its concentration, the sum of the later ones) share of what is left."""
    concentration = jnp.broadcast_to(unwrapped(distribution).concentration, distribution.shape()).astype(float)
    return concentration[..., :-1], jax.lax.cumsum(concentration, concentration.ndim - 1, reverse=True)[..., 1:]


def _break_sticks(own: Array, later: Array, free: Array, log_normaliser: float) -> tuple[Array, Array]:
    """A Dirichlet site's value at these coordinates and their log density, by stick-breaking in log space.

    NumPyro's own bijection underflows below concentrations of about 0.01, and cannot hold zeros. Here a share's logit
    is 2 sinh(free / 2), so that tails of length 1 / concentration are a few units long. A share that is fixed at 0 or
    1 leaves its coordinate a standard normal.
    """
    logit, open_ = 2 * jnp.sinh(free / 2), (own > 0) & (later > 0)
    taken, left = jax.nn.log_sigmoid(logit), jax.nn.log_sigmoid(-logit)
    a, b = jnp.where(open_, own, 1), jnp.where(open_, later, 1)
    density = a * taken + b * left - betaln(a, b) + jnp.log(jnp.cosh(free / 2))

    pad = [(0, 0)] * (free.ndim - 1)
    log_value = jnp.pad(jnp.where(open_, taken, 0), [*pad, (0, 1)]) + jnp.pad(
        jnp.where(open_, left, 0).cumsum(-1), [*pad, (1, 0)]
    )
    possible = jnp.concatenate([own, later[..., -1:]], -1) > 0
    value = jnp.where(possible, jnp.exp(jnp.maximum(log_value, -500)), 0)
    return value, jnp.where(open_, density, -(free**2) / 2 - log_normaliser).sum()
