"""How the package uses JAX: 64-bit numbers inside its own calls, pytrees, and arrays on the host (NumPy's)."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, dataclass_transform

import jax
import jax.numpy as jnp
import numpy as np

from .cache import cached

type Array = Any  # NumPy on the host, JAX under a trace

_SMALL = 2**10  # entries of an array


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def with_float64[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Run with 64-bit types, full-precision products and our cache, leaving the caller's settings alone."""

    @functools.wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        # A CPU's default is already full precision, and asking for it there picks a kernel five times slower.
        precision = None if on_cpu() else "highest"
        with jax.enable_x64(True), jax.default_matmul_precision(precision), cached():
            return function(*args, **kwargs)

    return wrapped


class wide_jit:
    """`jax.jit` for calls from the host. On a CPU it uses 512-bit vectors, where XLA would use at most 256.

    There LLVM's `level` 1 gives code as fast as its default of 3, and sooner. Level 0 compiles sooner still, and runs
    ten times slower. The options are chosen at the first call, as asking for the device starts JAX.
    """

    def __init__(self, function: Callable[..., Any], level: int = 1, **options: Any) -> None:
        tuned = {"xla_cpu_prefer_vector_width": 512, "xla_backend_optimization_level": level}
        self._by_device = jax.jit(function, **options), jax.jit(function, compiler_options=tuned, **options)
        functools.update_wrapper(self, function)

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        return self._by_device[on_cpu()](*arguments, **named)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name == "_by_device":
            raise AttributeError(name)
        return getattr(self._by_device[on_cpu()], name)


def sized_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`wide_jit` for what runs only now and then: with small arguments, it is not worth optimising."""
    small, large = wide_jit(function, 0, **options), wide_jit(function, **options)

    @functools.wraps(function)
    def call(*arguments: Any) -> Any:
        largest = max(getattr(leaf, "size", 1) for leaf in jax.tree.leaves(arguments))
        return (small if largest <= _SMALL else large)(*arguments)

    return call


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
