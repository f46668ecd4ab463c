"""Exact gamma variates, fast under XLA. A row of them is a Dirichlet draw, up to its sum.

Gamma(a) for a >= 1 is Marsaglia and Tsang's (2000) rejection method on whole arrays, redrawing only the rejected
entries. For a < 1 it is Gamma(a + 1) exp(-E / a) with E exponential. For a = 1 it is E alone, at a quarter of the cost.
"""

import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..runtime.arrays import Array, on_cpu

_LANES = 16  # a repair pass redraws at most one entry in each group of this many
_PASSES = 64  # the most repair passes. Only a shape that is not finite needs that many: 95% of proposals pass
_HUGE = 1e8  # from this shape on, float32 is too coarse for a variate's spread
_barrier = lax.optimization_barrier  # or XLA would recompute the value inside every loop that reads it


def gamma(key: Array, shape: Array, dtype: Any, *, may_be_small: bool = True, by_rows: bool = False) -> Array:
    """Gamma(shape) variates: zero where the shape is, and positive elsewhere.

    `by_rows` rescales each row so that it cannot underflow, which leaves it proportional to a Dirichlet draw.
    """
    a = _barrier(shape.ravel().astype(dtype))
    is_drawn = (a > 0) if dtype == jnp.float32 else (a > 0) & (a < _HUGE)
    draw = _gamma(key, 1, _barrier(jnp.where(is_drawn, a + (a < 1), 1e9).astype(jnp.float32))).astype(dtype)
    if dtype != jnp.float32:  # undo the rounding of the shape to float32
        draw *= jnp.where(a > 1, a / a.astype(jnp.float32), 1)
        draw = lax.cond((a >= _HUGE).any(), lambda: jnp.where(a >= _HUGE, _huge_gamma(key, a), draw), lambda: draw)
    if may_be_small:
        exponent = _barrier(jnp.where(a < 1, -_exponential(key, 0, a.size).astype(dtype) / a, 0))
        if by_rows:
            rows = exponent.reshape(shape.shape)
            exponent = _barrier(rows - rows.max(-1, keepdims=True)).ravel()
        draw *= _barrier(jnp.exp(exponent))
    return _barrier(jnp.where(a > 0, jnp.maximum(draw, least(dtype)), 0)).reshape(shape.shape)


def row_gammas(key: Array, shapes: Array, draw_row: Callable[[Array], Array]) -> Array:
    """Gamma(shapes) variates that cannot underflow: a Dirichlet draw from `draw_row`, times its independent sum.

    The floors lie far below the least that one observation would add.
    """
    row_key, total_key = jax.random.split(key)
    row = draw_row(row_key)
    total = jnp.maximum(gamma(total_key, shapes.sum(-1, keepdims=True), row.dtype), 1e-12)
    return jnp.where(shapes > 0, jnp.maximum(row / row.sum(-1, keepdims=True) * total, 1e-30), 0)


def least(dtype: Any) -> float:
    """What stands in for a weight too small to hold, so that a possible transition stays possible."""
    return jnp.finfo(dtype).tiny ** 0.8


def integers(key: Array, shape: tuple[int, ...], stop: int) -> Array:
    """From 0 up to `stop`, each with a chance within 2⁻³² of the others'."""
    return (_bits(key, 0, math.prod(shape)).astype(jnp.uint64) * stop >> 32).astype(jnp.int32).reshape(shape)


def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    if dtype != jnp.float32:
        return jax.random.normal(key, shape, dtype)
    size = math.prod(shape)
    return _normal(_barrier(_bits(key, 0, size + -size % _LANES)))[:size].reshape(shape)  # in whole vectors


class Partition(NamedTuple):
    """Gamma shapes that are each 0, 1 or above 1, reordered so that those above 1 come first."""

    shapes: Array  # padded to whole chunks
    informed: Array  # how many are above 1, as those with data are under a flat prior
    places: Array  # of each entry in that order; past the end for a shape of 0


def partition(shape: Array) -> Partition:
    a = shape.astype(jnp.float32).ravel()
    informed, padded = a > 1, a.size + -a.size % _chunk(a.size)
    before = jnp.cumsum(informed, dtype=jnp.int32)
    places = jnp.where(informed, before - 1, before[-1] + jnp.arange(a.size, dtype=jnp.int32) - before)
    shapes = jnp.ones(padded, jnp.float32).at[places].set(jnp.maximum(a, 1), unique_indices=True)
    return Partition(shapes, before[-1], jnp.where(a > 0, places, padded).reshape(shape.shape))


def partitioned_gamma(key: Array, parts: Partition, dtype: Any) -> Array:
    """`gamma`, at a cost that mostly follows the number of shapes above 1."""
    chunk = _chunk(parts.places.size)

    def fill(start: Array | int, stop: Array | int, draw: Callable[[Array], Array], pool: Array) -> Array:
        return lax.fori_loop(start, stop, lambda i, x: lax.dynamic_update_slice_in_dim(x, draw(i), i * chunk, 0), pool)

    def informed(i: Array) -> Array:
        return _gamma(key, i * _PASSES, lax.dynamic_slice_in_dim(parts.shapes, i * chunk, chunk))

    boundary = (parts.informed + chunk - 1) // chunk
    pool = fill(0, boundary, informed, jnp.zeros(len(parts.shapes) + 1, jnp.float32))
    pool = fill(boundary, len(parts.shapes) // chunk, lambda i: _exponential(key, i * _PASSES, chunk), pool)
    return _barrier(pool.at[parts.places].get(mode="promise_in_bounds", wrap_negative_indices=False)).astype(dtype)


def _chunk(size: int) -> int:
    """How many to draw at once: on a CPU, what fits the first-level cache."""
    return min(size + -size % _LANES, 256) if on_cpu() else size


def _bits(key: Array, block: Array | int, size: int) -> Array:
    """One block of a key's random words, from Philox, the fastest of JAX's generators on a CPU.

    Philox takes one word of the key. The other masks its output, so that two keys never share a block.
    """
    first, second = jax.random.key_data(key)
    word = first + jnp.asarray(block, jnp.uint32)
    if on_cpu():
        return _philox(word, size) ^ second
    return jax.random.bits(jax.random.wrap_key_data(word[None], impl="philox2x32"), (size,), jnp.uint32) ^ second


@functools.partial(jax.jit, static_argnums=1, inline=True)
def _philox(word: Array, size: int) -> Array:
    """The very words of JAX's `philox2x32`, a third sooner: in 64-bit lanes, a round takes three instructions."""
    low, half, word = np.uint64(2**32 - 1), np.uint64(32), word.astype(jnp.uint64)
    left, right = word ^ lax.iota(jnp.uint64, size), np.uint64(0)  # after the first round
    for i in range(1, 10):
        if i == 6:  # a processor overlaps short chains of instructions better
            left = _barrier((left & low) | (right << half))
            right = left >> half
        product = (left & low) * np.uint64(0xD256D193)
        left, right = (product >> half) ^ right ^ (word + np.uint64(i * 0x9E3779B9)), product
    return (left ^ right).astype(jnp.uint32)


def _uniform(words: Array) -> Array:
    """Strictly between 0 and 1, and finely spaced near 0."""
    fraction = ((words >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31
    return jnp.minimum(fraction, 1 - 2.0**-24)


def _normal(words: Array) -> Array:
    centred = (words >> 8).astype(jnp.int32).astype(jnp.float32) - (2**23 - 0.5)
    return _barrier(math.sqrt(2) * lax.erf_inv(centred * 2.0**-23))


def _exponential(key: Array, block: Array | int, size: int) -> Array:
    """−log(1 − u), with the rounding of 1 − u put back. That is as accurate as `log1p`, and faster."""
    u = _barrier(_uniform(_bits(key, block, size)))
    rest = _barrier(1 - u)
    return (rest - 1 + u) - jnp.log(rest)


def _propose(key: Array, block: Array | int, d: Array) -> Array:
    """A Gamma(d + 1/3) candidate for each entry, or -d where it is rejected."""
    normal_words, accept_words = _barrier(_bits(key, block, 2 * d.size)).reshape(2, -1)
    w = _normal(normal_words) * lax.rsqrt(9 * d)
    # log(1 + w) less its first three Taylor terms, by the rest of the series where subtracting would cancel.
    series = -(w**4) * (1 / 4 - w * (1 / 5 - w * (1 / 6 - w * (1 / 7 - w * (1 / 8 - w / 9)))))
    direct = jnp.log(jnp.maximum(1 + w, 1e-30)) - w * (1 - w * (1 / 2 - w / 3))
    accept = _uniform(accept_words) < jnp.exp(3 * d * jnp.where(abs(w) < 0.1, series, direct))
    value = jnp.where(abs(w) < 0.1, d + d * w * (3 + w * (3 + w)), d * (1 + w) ** 3)
    return _barrier(jnp.where(accept & (w > -1), value, -d))


def _huge_gamma(key: Array, a: Array) -> Array:
    """The method's candidate, in float64. At such shapes it would be rejected less than once in 2³¹ times."""
    d = a - 1 / 3
    return d * (1 + jax.random.normal(key, a.shape, a.dtype) * lax.rsqrt(9 * d)) ** 3


def _gamma(key: Array, block: Array | int, a: Array) -> Array:
    """Gamma(a) for a flat array of shapes, each at least 1, from up to `_PASSES` blocks of the key."""
    lane = jnp.arange(_LANES, dtype=jnp.int32)[:, None]
    whole = 8 * _LANES if a.size > 8 * _LANES else _LANES  # so that a repair pass fills whole vectors
    d = _barrier(jnp.pad(a, (0, -a.size % whole), constant_values=1e9) - 1 / 3)

    def repair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        passes, draw, lowest = state
        chosen = jnp.where(draw == lowest, lane, _LANES).min(0)
        again = _propose(key, block + passes, jnp.maximum(-lowest, 2 / 3))
        draw = _barrier(jnp.where((lane == chosen) & (lowest < 0), again, draw))
        return passes + 1, draw, draw.min(0)

    draw = _propose(key, block, d).reshape(_LANES, -1)
    state = lax.while_loop(lambda s: (s[2].min() < 0) & (s[0] < _PASSES), repair, (1, draw, draw.min(0)))
    return state[1].ravel()[: a.size]
