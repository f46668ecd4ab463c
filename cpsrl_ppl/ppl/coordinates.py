"""Unconstrained coordinates for the sites that NUTS samples."""

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax.scipy.special import betaln
from numpyro.distributions import Distribution, biject_to

from ..runtime.arrays import Array
from ..spec.rewards import unwrapped


def shape_of(distribution: Distribution) -> tuple[int, ...]:
    return biject_to(distribution.support).inverse_shape(distribution.shape())


def constrain(distribution: Distribution, free: Array) -> tuple[Array, Array]:
    """The site's value at these coordinates, and the log density of the coordinates."""
    if type(unwrapped(distribution)) is dist.Dirichlet:
        return _break_sticks(*_stick_parameters(distribution), free)
    bijection = biject_to(distribution.support)
    value = bijection(free)
    return value, distribution.log_prob(value).sum() + bijection.log_abs_det_jacobian(free, value).sum()


def draw(distribution: Distribution, key: Array) -> Array:
    """The coordinates of a draw from the site's distribution."""
    if type(unwrapped(distribution)) is not dist.Dirichlet:
        return biject_to(distribution.support).inv(distribution.sample(key))
    sides = jnp.stack(_stick_parameters(distribution))
    gamma_key, spare_key = jax.random.split(key)
    left, right = jax.random.loggamma(gamma_key, jnp.where(sides > 0, sides, 1))
    spare = jax.random.normal(spare_key, left.shape)
    return jnp.where((sides > 0).all(0), 2 * jnp.arcsinh((left - right) / 2), spare)


def _stick_parameters(distribution: Distribution) -> tuple[Array, Array]:
    """Entry k takes a Beta(its concentration, the sum of the later ones) share of what is left."""
    concentration = jnp.broadcast_to(unwrapped(distribution).concentration, distribution.shape()).astype(float)
    return concentration[..., :-1], jax.lax.cumsum(concentration, concentration.ndim - 1, reverse=True)[..., 1:]


def _break_sticks(own: Array, later: Array, free: Array) -> tuple[Array, Array]:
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
    return value, jnp.where(open_, density, -(free**2) / 2).sum()
