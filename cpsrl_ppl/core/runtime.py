"""How the package uses JAX: 64-bit inside its own calls, pytrees, keys, and loops over agents."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

type Array = Any  # NumPy on the host, JAX under a trace


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def x64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run with 64-bit types and full-precision products, leaving the caller's settings alone."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        # A CPU's default is already full precision, and asking for it there picks a kernel five times slower.
        precision = None if on_cpu() else "highest"
        with jax.enable_x64(True), jax.default_matmul_precision(precision):
            return function(*args, **kwargs)

    return wrapped


def static(**options: Any) -> Any:
    """A field of a `pytree` that is compiled in, not traced."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that passes through `jax.jit`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def namespace(*arrays: Any) -> Any:
    """`jax.numpy` under a trace, else NumPy, which keeps float64 whatever JAX's settings."""
    return jnp if is_traced(arrays) else np


def to_host[T](tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def joined[T](batches: Sequence[T]) -> T:
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """On a 64-byte boundary, where compiled code on a CPU reads an array in place."""
    room = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, room.data, -room.ctypes.data % 64)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy


def root_key(seed: int, *path: int) -> Array:
    """The key at `path` under a seed of any size."""
    words: Array = np.random.SeedSequence(seed, spawn_key=path).generate_state(2)
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def on_cores[T, R](function: Callable[[T], R], items: Sequence[T], most: int | None = None) -> list[R]:
    """Map in 64 bits, on a thread for each core or at `most` so many. Compiled code and NumPy release Python's lock."""
    function, threads = x64(function), min(most or cores(), len(items))
    if threads <= 1:
        return list(map(function, items))
    with ThreadPoolExecutor(threads) as pool:
        return list(pool.map(function, items))


def at_once(*jobs: Callable[[], Any]) -> list[Any]:
    return on_cores(lambda job: job(), jobs)


def in_pieces(function: Callable[..., Any], *arrays: np.ndarray) -> Any:
    """Apply a compiled, batched function on every core, to equal pieces small enough to stay in the shared cache."""
    count = len(arrays[0])
    size = -(-count // min(count, max(1, arrays[0].nbytes // 2**23)))

    def piece(start: int) -> Any:
        overlap = max(start + size - count, 0)  # the last piece reaches back, to keep its size
        result = function(*(array[start - overlap :][:size] for array in arrays))
        return jax.tree.map(lambda leaf: np.asarray(leaf)[overlap:], result)

    return joined(on_cores(piece, range(0, count, size)))


def block_width(cells: int, count: int) -> int:
    """How many of `count` MDPs of this many cells to handle at once, as a power of 2.

    A CPU takes a few, to stay in cache. A GPU takes all that fit in its memory.
    """
    budget, widest = 2**10, 8
    if not on_cpu():
        # A cell takes about 64 bytes while it is drawn, and each core feeds the device a run of its own.
        budget, widest = jax.devices()[0].memory_stats()["bytes_limit"] // (128 * cores()), 2 * count - 1
    return 1 << (min(max(budget // cells, 1), widest).bit_length() - 1)


def for_blocks[T](count: Array, width: int, body: Callable[[Array, T], T], state: T) -> T:
    """Fold `body(indices, state)` over 0..count in blocks. The last block may run past `count`."""
    blocks = (count + width - 1) // width
    return lax.fori_loop(0, blocks, lambda i, state: body(i * width + jnp.arange(width), state), state)


def over(function: Callable[[Array], Any], indices: Array) -> Any:
    """`vmap`, except that a block of one keeps real branches and loops."""
    if len(indices) > 1:
        return jax.vmap(function)(indices)
    return jax.tree.map(lambda leaf: leaf[None], function(indices[0]))


def put_block(array: Array, indices: Array, block: Array) -> Array:
    """Write a block of `for_blocks` in place."""
    return lax.dynamic_update_slice_in_dim(array, block.astype(array.dtype), indices[0], 0)
