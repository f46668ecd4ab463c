"""How work is laid out on the hardware: on threads from the host, and in blocks within compiled code."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array, joined, on_cpu, with_float64
from .limits import cores

CELL_BYTES = 64  # about what a cell of an MDP takes while it is drawn


def on_cores[T, R](function: Callable[[T], R], items: Sequence[T], max_threads: int | None = None) -> list[R]:
    """`map`, in 64 bits, on a thread for each core. Threads suffice, as compiled code and NumPy release the GIL."""
    function, threads = with_float64(function), min(max_threads or cores(), len(items))
    if threads <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def at_once(*jobs: Callable[[], Any]) -> list[Any]:
    """Call these functions on separate cores, and give their results."""
    return on_cores(lambda job: job(), jobs)


def in_pieces(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Apply a compiled, batched function on every core, to equal pieces small enough to stay in the shared cache."""
    count = len(arrays[0])
    size = -(-count // min(count, max(1, arrays[0].nbytes // 2**23)))

    def piece(start: int) -> Any:
        overlap = max(start + size - count, 0)  # the last piece starts early, so that its size is the same
        result = function(*(array[start - overlap :][:size] for array in arrays))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[overlap:], result)

    return joined(on_cores(piece, range(0, count, size)))


def device_memory() -> int:
    """A GPU's, in bytes. Some allocators report no limit."""
    return (jax.devices()[0].memory_stats() or {}).get("bytes_limit", 2**32)


def block_width(cells: int, count: int) -> int:
    """How many of `count` MDPs of this many cells to handle at once, as a power of 2.

    A CPU takes a few, to stay in cache. A GPU takes all that fit in its memory.
    """
    budget, widest = 2**10, 8
    if not on_cpu():
        budget, widest = device_memory() // (2 * CELL_BYTES * cores()), 2 * count - 1  # all cores' runs share the GPU
    return 1 << (min(max(budget // cells, 1), widest).bit_length() - 1)


def for_blocks[T](count: Array, width: int, body: Callable[[Array, T], T], state: T) -> T:
    """Fold `body(indices, state)` over 0..count in blocks. The last block may run past `count`."""
    blocks = lax.div(count + width - 1, np.asarray(width, jnp.result_type(count)))
    return lax.fori_loop(0, blocks, lambda i, state: body(i * width + jnp.arange(width), state), state)


def vmap_unless_single(function: Callable[[Array], Any], indices: Array) -> Any:
    """`vmap`, except for a single index, where it would needlessly run both branches of each `cond`."""
    if len(indices) > 1:
        return jax.vmap(function)(indices)
    return jax.tree.map(lambda leaf: leaf[None], function(indices[0]))


def put_block(array: Array, indices: Array, block: Array) -> Array:
    """Write a block of `for_blocks` in place."""
    return lax.dynamic_update_slice_in_dim(array, block.astype(array.dtype), indices[0], 0)


def in_blocks(function: Callable[..., Any], size: int, *arrays: Any) -> Any:
    """On the host, apply a batched function to `size` rows at a time, so that it compiles for one size only.

    The last block is filled up with repeats, whose results are dropped.
    """
    count = len(jax.tree.leaves(arrays)[0])

    def block(start: int) -> Any:
        rows = slice(start, start + size) if start + size <= count else np.arange(start, start + size) % count
        return function(*jax.tree.map(lambda array: array[rows], arrays))

    return jax.tree.map(lambda array: array[:count], joined([block(start) for start in range(0, count, size)]))
