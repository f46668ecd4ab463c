"""Exact gamma variates, fast under XLA. A row of them is a Dirichlet draw, up to its sum.

Gamma(a) for a >= 1 is Marsaglia and Tsang's (2000) rejection method on whole arrays, redrawing only the rejected
entries. For a < 1 it is Gamma(a + 1) exp(-E / a) with E exponential. For a = 1 it is E alone, at a quarter of the cost.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..runtime import philox
from ..runtime.arrays import Array, on_cpu
from ..runtime.philox import barrier

_LANES = 16  # a repair pass redraws at most one entry in each group of this many
_PASSES = 64  # the most repair passes. Only a shape that is not finite needs that many: 95% of proposals pass
_HUGE = 1e8  # from this shape on, float32 is too coarse for a variate's spread


def gamma(key: Array, shape: Array, dtype: Any, *, may_be_small: bool = True, by_rows: bool = False) -> Array:
    """Gamma(shape) variates: zero where the shape is, and positive elsewhere.

    `by_rows` rescales each row so that it cannot underflow, which leaves it proportional to a Dirichlet draw.
    """
    a = barrier(shape.ravel().astype(dtype))
    is_drawn = (a > 0) if dtype == jnp.float32 else (a > 0) & (a < _HUGE)
    draw = _gamma(key, 1, barrier(jnp.where(is_drawn, a + (a < 1), 1e9).astype(jnp.float32)), dtype).astype(dtype)
    if dtype != jnp.float32:  # undo the rounding of the shape to float32
        draw *= jnp.where(a > 1, a / a.astype(jnp.float32), 1)
        draw = lax.cond((a >= _HUGE).any(), lambda: jnp.where(a >= _HUGE, _huge_gamma(key, a), draw), lambda: draw)
    if may_be_small:
        exponent = barrier(jnp.where(a < 1, -philox.exponential(key, 0, a.size, dtype).astype(dtype) / a, 0))
        if by_rows:
            rows = exponent.reshape(shape.shape)
            exponent = barrier(rows - rows.max(-1, keepdims=True)).ravel()
        draw *= barrier(jnp.exp(exponent))
    return barrier(jnp.where(a > 0, jnp.maximum(draw, least(dtype)), 0)).reshape(shape.shape)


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


class Partition(NamedTuple):
    """Gamma shapes that are each 0, 1 or above 1, with a list of the last kind: under a flat prior, those with data."""

    is_positive: Array
    chunks: Array  # of the list that are in use
    places: Array  # [chunks, entries]: flat indices, which run past the end where the list is over
    shapes: Array  # at those places


def partition(shape: Array) -> Partition:
    """It reads the shapes once, into a bit for each. The rest of the work follows the length of the list."""
    a, chunk, bits = jnp.ravel(shape), _chunk(shape.size), np.uint32(1) << np.arange(32, dtype=np.uint32)
    words = barrier(jnp.where(jnp.pad(a > 1, (0, 32 - a.size % 32)).reshape(-1, 32), bits, 0).sum(-1, jnp.uint32))
    ends = lax.population_count(words).cumsum(dtype=jnp.int32)

    def fill(i: Array, lists: tuple[Array, Array]) -> tuple[Array, Array]:
        entries = (i * chunk + jnp.arange(chunk)).astype(jnp.int32)
        word = jnp.searchsorted(ends[:-1], entries, side="right")
        from_here_on = lax.population_count(words[word, None] & -bits).astype(jnp.int32)
        places = 32 * word + (from_here_on[:, 1:] >= (ends[word] - entries)[:, None]).sum(-1, jnp.int32)
        shapes = a.at[places].get(mode="fill", fill_value=1e9).astype(jnp.float32)
        return lists[0].at[i].set(places), lists[1].at[i].set(shapes)

    chunks, empty = (ends[-1] + chunk - 1) // chunk, jnp.zeros((-(-a.size // chunk), chunk), jnp.int32)
    return Partition(shape > 0, chunks, *lax.fori_loop(0, chunks, fill, (empty, empty.astype(jnp.float32))))


def partitioned_gamma(key: Array, parts: Partition, dtype: Any) -> Array:
    """`gamma`, at a cost that mostly follows the number of shapes above 1."""

    def overwrite(i: Array, draw: Array) -> Array:
        informed = _gamma(key, i * _PASSES + 1, parts.shapes[i], dtype).astype(dtype)
        return draw.at[parts.places[i]].set(informed, mode="drop", wrap_negative_indices=False)

    flat = flat_gamma(key, parts.is_positive, dtype)
    return barrier(lax.fori_loop(0, parts.chunks, overwrite, flat.ravel()).reshape(flat.shape))


def flat_gamma(key: Array, is_positive: Array, dtype: Any) -> Array:
    """`gamma` for shapes that are each 1 or 0."""
    size, chunk = is_positive.size, _chunk(is_positive.size)
    pool = lax.map(lambda i: philox.exponential(key, i * _PASSES, chunk, dtype), np.arange(-(-size // chunk)))
    return jnp.where(is_positive, pool.ravel()[:size].reshape(is_positive.shape), 0).astype(dtype)


def _chunk(size: int) -> int:
    """How many to draw at once: on a CPU, what fits the first-level cache."""
    return min(size + -size % _LANES, 256) if on_cpu() else size


def _propose(key: Array, block: Array | int, d: Array, dtype: Any) -> Array:
    """A Gamma(d + 1/3) candidate for each entry, or -d where it is rejected."""
    score, chance = philox.normal_and_uniform(key, block, d.size, dtype)
    w = barrier(score * lax.rsqrt(9 * d))
    # log(1 + w) less its first three Taylor terms, by the rest of the series where subtracting would cancel.
    series = -(w**4) * (1 / 4 - w * (1 / 5 - w * (1 / 6 - w * (1 / 7 - w * (1 / 8 - w / 9)))))
    direct = barrier(jnp.log(jnp.maximum(1 + w, 1e-30))) - w * (1 - w * (1 / 2 - w / 3))
    accept = chance < barrier(jnp.exp(barrier(3 * d * jnp.where(abs(w) < 0.1, series, direct))))
    value = jnp.where(abs(w) < 0.1, d + d * w * (3 + w * (3 + w)), d * (1 + w) ** 3)
    return barrier(jnp.where(accept & (w > -1), value, -d))


def _huge_gamma(key: Array, a: Array) -> Array:
    """The method's candidate, in float64. At such shapes it would be rejected less than once in 2³¹ times."""
    d = a - 1 / 3
    return d * (1 + jax.random.normal(key, a.shape, a.dtype) * lax.rsqrt(9 * d)) ** 3


def _gamma(key: Array, block: Array | int, a: Array, dtype: Any) -> Array:
    """Gamma(a) for a flat array of shapes, each at least 1, from fewer than `_PASSES` blocks of the key."""
    lane = jnp.arange(_LANES, dtype=jnp.int32)[:, None]
    whole = 8 * _LANES if a.size > 8 * _LANES else _LANES  # so that a repair pass fills whole vectors
    d = barrier(jnp.pad(a, (0, -a.size % whole), constant_values=1e9) - 1 / 3)

    def repair(state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        passes, draw, lowest = state
        chosen = jnp.where(draw == lowest, lane, _LANES).min(0)
        again = _propose(key, block + passes, jnp.maximum(-lowest, 2 / 3), dtype)
        draw = barrier(jnp.where((lane == chosen) & (lowest < 0), again, draw))
        return passes + 1, draw, draw.min(0)

    draw = _propose(key, block, d, dtype).reshape(_LANES, -1)
    state = lax.while_loop(lambda s: (s[2].min() < 0) & (s[0] < _PASSES - 1), repair, (1, draw, draw.min(0)))
    return state[1].ravel()[: a.size]
