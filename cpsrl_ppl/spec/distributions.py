"""Two distributions for rewards that NumPyro lacks."""

from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.distributions import Distribution, constraints

from ..runtime.arrays import Array, array_module
from .densities import Atoms, atoms_of, log_probability
from .means import mean_of


class WithMean(Distribution):
    """A distribution, and its mean, for planning where NumPyro gives none."""

    pytree_data_fields = ("base", "given_mean")

    def __init__(self, distribution: Distribution, mean: Any) -> None:
        self.base, self.given_mean = distribution, mean
        super().__init__(jnp.broadcast_shapes(distribution.batch_shape, np.shape(mean)), distribution.event_shape)

    @property
    def support(self) -> Any:
        return self.base.support

    @property
    def atoms(self) -> Atoms:
        return atoms_of(self.base)

    @property
    def mean(self) -> Array:
        return array_module(self.given_mean).broadcast_to(self.given_mean, self.shape())

    def log_prob(self, value: Array) -> Array:
        return log_probability(self.base.expand(self.batch_shape), value)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        return self.base.expand(self.batch_shape).sample(key, sample_shape)


class ZeroInflated(Distribution):
    """Exactly 0 with probability `gate`, and else a draw from a distribution, which may be continuous."""

    arg_constraints: ClassVar[dict[str, Any]] = {"gate": constraints.unit_interval}  # type: ignore[misc]
    pytree_data_fields = ("base", "gate")

    def __init__(self, distribution: Distribution, gate: Any) -> None:
        self.base, self.gate = distribution, gate
        super().__init__(jnp.broadcast_shapes(distribution.batch_shape, np.shape(gate)))

    @property
    def support(self) -> Any:
        low, high = (
            getattr(self.base.support, "lower_bound", -np.inf),
            getattr(self.base.support, "upper_bound", np.inf),
        )
        low, high = array_module(low).minimum(low, 0), array_module(high).maximum(high, 0)
        return (constraints.integer_interval if self.base.is_discrete else constraints.interval)(low, high)

    @property
    def atoms(self) -> Atoms:
        return "all" if atoms_of(self.base) == "all" else "zero"

    @property
    def mean(self) -> Array:
        return (1 - self.gate) * mean_of(self.base, self.batch_shape)

    def log_prob(self, value: Array) -> Array:
        is_zero, open_ = value == 0, jnp.log1p(-self.gate)
        if atoms_of(self.base) != "none":
            drawn = open_ + log_probability(self.base, value)
            return jnp.where(is_zero, jnp.log(jnp.where(is_zero, self.gate + jnp.exp(drawn), 1)), drawn)
        # At 0 the base's density is not needed, and its gradient could be NaN, so it is read at its mean.
        elsewhere = jnp.where(is_zero, lax.stop_gradient(mean_of(self.base, self.batch_shape)), value)
        return jnp.where(
            is_zero, jnp.log(jnp.where(is_zero, self.gate, 1)), open_ + log_probability(self.base, elsewhere)
        )

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        gate_key, base_key = jax.random.split(key)
        drawn = self.base.expand(self.batch_shape).sample(base_key, sample_shape)
        return jnp.where(jax.random.uniform(gate_key, drawn.shape) < self.gate, 0, drawn)
