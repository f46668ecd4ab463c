"""Exact Dirichlet draws, as unnormalised rows of gamma variates.

Gamma(a) for a >= 1 is Marsaglia and Tsang's (2000) rejection method on whole arrays, redrawing only the rejected
entries. For a < 1 it is Gamma(a + 1) exp(-E / a) with E exponential, and the exponent is taken relative to the
row's largest so that no row underflows. For a = 1 it is E alone, at a quarter of the cost.
"""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..core.runtime import Array

_LANES = 16  # a repair pass redraws at most one entry in each group of this many
_once = lax.optimization_barrier  # or XLA would recompute the value inside every loop that reads it


def gamma(key: Array, shape: Array, dtype: Any, *, may_be_small: bool = True, by_rows: bool = False) -> Array:
    """Gamma(shape) variates: zero where the shape is, and positive elsewhere.

    `by_rows` rescales each row so that it cannot underflow, which leaves it proportional to a Dirichlet draw.
    """
    a = shape.astype(jnp.float32)
    gamma_key, boost_key = jax.random.split(key)
    small = a < 1
    draw = _gamma(gamma_key, jnp.where(a == 0, 1e9, a + small).ravel()).reshape(a.shape).astype(dtype)
    if may_be_small:
        spacing = _exponential(boost_key, a.size).reshape(a.shape).astype(dtype)
        exponent = _once(jnp.where(small, -spacing / shape.astype(dtype), 0))
        if by_rows:
            exponent = _once(exponent - exponent.max(-1, keepdims=True))
        draw *= _once(jnp.exp(exponent.ravel())).reshape(a.shape)
    return jnp.where(a > 0, jnp.maximum(draw, jnp.finfo(dtype).tiny ** 0.8), 0)


def informed_cells(concentration: Array) -> tuple[Array, Array]:
    """The flat indices of concentrations above 1, padded for `mostly_flat_gamma`, and their number."""
    informed, size = concentration.ravel() > 1, concentration.size
    place = jnp.cumsum(informed, dtype=jnp.int32)
    cells = jnp.full(size + _chunk(size), size, jnp.int32)
    cells = cells.at[jnp.where(informed, place - 1, len(cells))].set(jnp.arange(size, dtype=jnp.int32), mode="drop")
    return cells, place[-1]


def mostly_flat_gamma(key: Array, concentration: Array, informed: tuple[Array, Array], dtype: Any) -> Array:
    """`gamma` for shapes that are 0, 1 or greater, at a cost that mostly follows the number of the last."""
    a, (cells, count) = concentration.astype(jnp.float32).ravel(), informed
    chunk = _chunk(a.size)

    def fill(i: Array, draw: Array) -> Array:
        where = lax.dynamic_slice_in_dim(cells, i * chunk, chunk)
        values = _gamma(jax.random.fold_in(key, i + 1), a.at[where].get(mode="fill", fill_value=1e9))
        return draw.at[where].set(values, mode="drop")

    flat = jnp.where(a > 0, _exponential(jax.random.fold_in(key, 0), a.size), 0)
    return lax.fori_loop(0, (count + chunk - 1) // chunk, fill, flat).reshape(concentration.shape).astype(dtype)


def _chunk(size: int) -> int:
    return _LANES * min(max(size // (8 * _LANES), 8), 128)


def _bits(key: Array, index: Array | int, size: int) -> Array:
    """Block `index` of a key's random words, from Philox, the fastest of JAX's generators on a CPU.

    Philox takes one word of the key. The other masks its output, so that two keys never share a block.
    """
    first, second = jax.random.key_data(key)
    philox = jax.random.wrap_key_data((first + jnp.asarray(index, jnp.uint32))[None], impl="philox2x32")
    return jax.random.bits(philox, (size,), jnp.uint32) ^ second


def _uniform(word: Array) -> Array:
    """Strictly between 0 and 1, and finely spaced near 0."""
    fraction = ((word >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31
    return jnp.minimum(fraction, 1 - 2.0**-24)


def _exponential(key: Array, size: int) -> Array:
    return -jnp.log1p(-_once(_uniform(_bits(key, 0, size))))


def _propose(key: Array, index: Array | int, d: Array) -> Array:
    """A Gamma(d + 1/3) candidate for each entry, or -d where it is rejected."""
    normal_bits, accept_bits = _once(_bits(key, index, 2 * d.size)).reshape(2, -1)
    centred = (normal_bits >> 8).astype(jnp.int32).astype(jnp.float32) - (2**23 - 0.5)
    z = _once(math.sqrt(2) * lax.erf_inv(centred * 2.0**-23))
    w = z * lax.rsqrt(9 * d)
    # log(1 + w) less its first three Taylor terms, by the rest of the series where subtracting would cancel.
    series = -(w**4) * (1 / 4 - w * (1 / 5 - w * (1 / 6 - w * (1 / 7 - w * (1 / 8 - w / 9)))))
    direct = jnp.log(jnp.maximum(1 + w, 1e-30)) - w * (1 - w * (1 / 2 - w / 3))
    accept = _uniform(accept_bits) < jnp.exp(3 * d * jnp.where(abs(w) < 0.1, series, direct))
    value = jnp.where(abs(w) < 0.1, d + d * w * (3 + w * (3 + w)), d * (1 + w) ** 3)
    return _once(jnp.where(accept & (w > -1), value, -d))


def _gamma(key: Array, a: Array) -> Array:
    """Gamma(a) for a flat array of shapes, each at least 1."""
    lane = jnp.arange(_LANES, dtype=jnp.int32)[:, None]
    d = jnp.pad(a, (0, -a.size % _LANES), constant_values=1e9) - 1 / 3

    def repair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        passes, draw, lowest = state
        chosen = jnp.where(draw == lowest, lane, _LANES).min(0)
        again = _propose(key, passes, jnp.maximum(-lowest, 2 / 3))
        draw = _once(jnp.where((lane == chosen) & (lowest < 0), again, draw))
        return passes + 1, draw, draw.min(0)

    draw = _propose(key, 0, d).reshape(_LANES, -1)
    # The bound only stops shapes that are not finite: a valid one is rejected under 5% of the time.
    state = lax.while_loop(lambda s: (s[2].min() < 0) & (s[0] < 1000), repair, (1, draw, draw.min(0)))
    return state[1].ravel()[: a.size]
