"""Finding the few observed transitions in a dense table of counts, in compiled code."""

from collections.abc import Callable

import jax.numpy as jnp
from jax import lax

from ...planning.edges import CHUNK, Edges
from ...runtime.arrays import Array


def first_columns(table: Array, most: int) -> Array:
    """The columns of up to `most` nonzero entries in each row, padded with the number of columns."""
    padding = jnp.full((most, len(table)), table.shape[1], jnp.int32)
    return _fold_nonzero(table, most, lambda found, turn, columns: found.at[turn].set(columns), padding).T


def observed_edges(counts: Array) -> Edges:
    """All the nonzero entries of `[S, A, S]` counts. Only the room for them grows as S², and not the work."""
    table = counts.reshape(-1, len(counts))
    room, pairs = -(-table.size // CHUNK) * CHUNK, jnp.arange(len(table))

    def append(found: tuple[Array, Array], _: Array, columns: Array) -> tuple[Array, Array]:
        (cells, size), is_new = found, columns < len(counts)
        places = jnp.where(is_new, size + is_new.cumsum() - 1, room)
        return cells.at[places].set((pairs * len(counts) + columns).astype(jnp.int32), mode="drop"), size + is_new.sum()

    return Edges(table, *_fold_nonzero(table, len(counts), append, (jnp.zeros(room, jnp.int32), jnp.int64(0))))


def _fold_nonzero[T](table: Array, most: int, step: Callable[[T, Array, Array], T], start: T) -> T:
    """Call `step(state, turn, columns)` with the next nonzero column of every row, until none is left or `most` times.

    A row that has run out gives the number of columns. Rows are first packed into bits, so a turn reads 32 times less.
    """
    rows, columns = table.shape
    size = -(-columns // 32)
    flags = lax.optimization_barrier(jnp.pad(table > 0, [(0, 0), (0, 32 * size - columns)])).reshape(rows, 32, size)
    packed = (flags.astype(jnp.uint32) << jnp.arange(32, dtype=jnp.uint32)[:, None]).sum(1, dtype=jnp.uint32).T

    def take_first(state: tuple[Array, Array, T]) -> tuple[Array, Array, T]:
        turn, words, carried = state
        lowest = lax.population_count((words & -words) - 1).astype(jnp.int32)
        column = jnp.where(words > 0, lowest * size + jnp.arange(size, dtype=jnp.int32)[:, None], columns)
        first = column.min(0)
        return turn + 1, jnp.where(column == first, words & (words - 1), words), step(carried, turn, first)

    return lax.while_loop(lambda state: (state[0] < most) & state[1].any(), take_first, (0, packed, start))[2]
