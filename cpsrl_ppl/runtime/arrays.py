"""How the package uses JAX: 64-bit numbers inside its own calls, pytrees, and arrays on the host (NumPy's)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

type Array = Any  # NumPy on the host, JAX under a trace


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def with_float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run with 64-bit types and full-precision products, leaving the caller's settings alone."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        # A CPU's default is already full precision, and asking for it there picks a kernel five times slower.
        precision = None if on_cpu() else "highest"
        with jax.enable_x64(True), jax.default_matmul_precision(precision):
            return function(*args, **kwargs)

    return wrapped


# `jax.jit` with 512-bit vectors, for the loops in which agents draw. By default XLA uses at most 256.
wide_jit = functools.partial(jax.jit, compiler_options={"xla_cpu_prefer_vector_width": 512})


def static(**options: Any) -> Any:
    """A field of a `pytree` that is part of the compiled code: a new value of it compiles again."""
    return dataclasses.field(metadata={"static": True}, **options)


@dataclass_transform(frozen_default=True, field_specifiers=(static,))
def pytree[T](cls: type[T]) -> type[T]:
    """Make a class a frozen dataclass that passes through `jax.jit`."""
    return jax.tree_util.register_dataclass(dataclasses.dataclass(frozen=True, eq=False)(cls))


def is_traced(tree: Any) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def array_module(*arrays: Any) -> Any:
    """`jax.numpy` under a trace, else NumPy, which keeps float64 whatever JAX's settings."""
    return jnp if is_traced(arrays) else np


def to_host[T](tree: T) -> T:
    return jax.tree.map(np.asarray, tree)


def block_of(array: Array, number: Array, size: int) -> Array:
    """One of the equal blocks along the first axis. Its number may be traced."""
    if is_traced((array, number)):
        return jax.lax.dynamic_slice_in_dim(array, number * size, size)
    return array[number * size : (number + 1) * size]


def joined[T](batches: Sequence[T]) -> T:
    """Concatenate pytrees of arrays along their first axis."""
    return jax.tree.map(lambda *parts: np.concatenate(parts), *batches)


def aligned_empty(shape: tuple[int, ...], dtype: Any) -> np.ndarray:
    """`np.empty` on a 64-byte boundary, where compiled code on a CPU can read it without a copy."""
    buffer = np.empty(math.prod(shape) * np.dtype(dtype).itemsize + 64, np.uint8)
    return np.ndarray(shape, dtype, buffer.data, -buffer.ctypes.data % 64)


def aligned_copy(array: np.ndarray) -> np.ndarray:
    copy = aligned_empty(array.shape, array.dtype)
    copy[...] = array
    return copy
