"""Uniform, exponential and normal noise in whole arrays, from the Philox generator, fast under XLA.

A key has many independent *blocks*. The noise is float32, and `dtype` is that of the draw that it is for. A saved run
redraws its true MDPs, in float64, so the noise for that type must never change. That for float32 is twice as fast.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from .arrays import Array, on_cpu
from .streams import keys_at

_LOW, _HALF = np.uint64(2**32 - 1), np.uint64(32)

# Without it, XLA would compute a value again inside every loop that reads it. And a processor overlaps short chains of
# instructions better than long ones.
barrier = lax.optimization_barrier


def split(key: Array, dtype: Any) -> Array:
    """Two keys, for the parts of a draw of this type."""
    return keys_at(key, 0, np.arange(2)) if dtype == jnp.float32 else jax.random.split(key)


def integers(key: Array, shape: tuple[int, ...], stop: int) -> Array:
    """From 0 up to `stop`, each with a chance within 2⁻³² of the others'."""
    words = _words(key, 0, math.prod(shape), jnp.float32)
    return (words.astype(jnp.uint64) * stop >> 32).astype(jnp.int32).reshape(shape)


def normal(key: Array, shape: tuple[int, ...], dtype: Any) -> Array:
    if dtype != jnp.float32:
        return jax.random.normal(key, shape, dtype)
    size = math.prod(shape)
    return _box_muller(*_word_pairs(key, 0, -(-size // 32) * 16))[:size].reshape(shape)  # in whole vectors


def exponential(key: Array, block: Array | int, size: int, dtype: Any) -> Array:
    """−log(1 − u), with the rounding of 1 − u put back. That is as accurate as `log1p`, and faster."""
    u = barrier(_uniform(_words(key, block, size, dtype)))
    rest = barrier(1 - u)
    return (rest - 1 + u) - jnp.log(rest)


def normal_and_uniform(key: Array, block: Array | int, size: int, dtype: Any) -> tuple[Array, Array]:
    if dtype == jnp.float32:
        first, second = _word_pairs(key, block, size + size % 2)
        return _box_muller(*first.reshape(2, -1))[:size], _uniform(second[:size])
    first, second = barrier(_words(key, block, 2 * size, dtype)).reshape(2, -1)
    centred = (first >> 8).astype(jnp.int32).astype(jnp.float32) - (2**23 - 0.5)
    return barrier(math.sqrt(2) * lax.erf_inv(centred * 2.0**-23)), _uniform(second)


def _uniform(words: Array) -> Array:
    """Strictly between 0 and 1, and finely spaced near 0."""
    fraction = ((words >> 1).astype(jnp.int32).astype(jnp.float32) + 0.5) * 2.0**-31
    return jnp.minimum(fraction, 1 - 2.0**-24)


def _box_muller(radius_words: Array, angle_words: Array) -> Array:
    """Two normals from each pair of words. The angle covers half a circle, and its word's last bit picks the half."""
    radius = barrier(jnp.sqrt(-2 * jnp.log(_uniform(radius_words))))
    angle = barrier(angle_words.astype(jnp.int32).astype(jnp.float32) * (math.pi * 2.0**-32))
    signed = jnp.where(angle_words & 1, radius, -radius)
    return barrier(jnp.concatenate([radius * _sine(angle), signed * _sine(math.pi / 2 - abs(angle))]))


def _sine(x: Array) -> Array:
    """Within a quarter turn of 0, where Taylor's series is as exact as float32. XLA's own sine is not vectorised."""
    s = x * x
    return x * (1 - s * (1 / 6 - s * (1 / 120 - s * (1 / 5040 - s * (1 / 362880 - s * (1 / 39916800))))))


def _words(key: Array, block: Array | int, size: int, dtype: Any) -> Array:
    if dtype == jnp.float32:
        return barrier(jnp.concatenate(_word_pairs(key, block, -(-size // 2))))[:size]
    first, second = jax.random.key_data(key)
    both = _philox(first + jnp.asarray(block, jnp.uint32), np.uint32(0), size)
    return (both ^ (both >> _HALF)).astype(jnp.uint32) ^ second


def _word_pairs(key: Array, block: Array | int, size: int) -> tuple[Array, Array]:
    """Philox's key has one word, so the other word of ours goes into its counter."""
    first, second = jax.random.key_data(key)
    both = barrier(_philox(first + jnp.asarray(block, jnp.uint32), second, size))
    return both.astype(jnp.uint32), (both >> _HALF).astype(jnp.uint32)


@functools.partial(jax.jit, static_argnums=2)
def _philox(word: Array, stream: Array, size: int) -> Array:
    """Both words of Philox 2x32-10, for the counters (stream, 0) to (stream, size − 1).

    In 64-bit lanes, a round takes three instructions.
    """
    word, left, right = word.astype(jnp.uint64), stream.astype(jnp.uint64), lax.iota(jnp.uint64, size)
    for i in range(10):
        if i == 6 and size > 128 and on_cpu():
            left = barrier((left & _LOW) | (right << _HALF))
            right = left >> _HALF
        product = (left & _LOW) * np.uint64(0xD256D193)
        left, right = (product >> _HALF) ^ right ^ (word + np.uint64(i * 0x9E3779B9)), product
    return (left & _LOW) | (right << _HALF)
