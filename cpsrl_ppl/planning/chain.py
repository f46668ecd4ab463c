"""Exact values of a Markov chain, by eliminating its states one at a time.

M[i, j] holds the expected visits to j after leaving i, up to the first arrival in a state that remains.
Removing k adds M[:, k] M[k, :] / (1 - M[k, k]). As in the Grassmann-Taksar-Heyman algorithm, that divisor is
summed from the ways out of k, so nothing is ever subtracted and escapes of probability 1e-100 stay accurate.
One state of each closed class has no way out and remains, which finds the classes with no separate search.
"""

from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array

NEVER = 1e-200  # a rate of escape below this is no escape, which keeps the visits finite


def _eliminate(matrix: Array, leak: Array) -> tuple[Array, Array]:
    S = len(matrix)

    def remove_fastest(_: int, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        visits, leak, remains = state
        way_out = leak + jnp.where(remains & ~jnp.eye(S, dtype=bool), visits, 0).sum(-1)
        rate = jnp.where(remains, way_out / (leak + visits.sum(-1)), 0)
        k = rate.argmax()
        through = jnp.where(rate[k] > NEVER, visits[:, k] / way_out[k], 0)
        remains &= (jnp.arange(S) != k) | (rate[k] <= NEVER)
        return visits + through[:, None] * visits[k], leak + through * leak[k], remains

    visits, _, remains = lax.fori_loop(0, S, remove_fastest, (matrix, leak, jnp.ones(S, bool)))
    return visits, remains


class Sizes(NamedTuple):
    """The results computed from the absolute values of their terms, which set the scale of their rounding errors."""

    gain: Array  # the largest
    values: Array  # [S]


def discounted_values(matrix: Array, rewards: Array, discount: Array) -> tuple[Array, Sizes]:
    visits, _ = _eliminate(discount * matrix, jnp.full(len(matrix), 1 - discount))
    return rewards + visits @ rewards, Sizes(0.0, abs(rewards) + visits @ abs(rewards))


def gain_and_bias(matrix: Array, rewards: Array) -> tuple[Array, Array, Sizes]:
    visits, remains = _eliminate(matrix, jnp.zeros(len(matrix)))

    def until_return(x: Array) -> Array:
        return x + visits @ jnp.where(remains, 0, x)

    def long_run_mean(x: Array) -> Array:
        per_class = jnp.where(remains, until_return(x) / until_return(jnp.ones_like(x)), 0)
        return visits @ per_class / (visits @ remains)

    gain = long_run_mean(rewards)
    bias = jnp.where(remains, 0, until_return(rewards - gain))
    shift = jnp.where(remains.sum() > 1, long_run_mean(bias), 0)
    size = jnp.where(remains, 0, until_return(abs(rewards - gain))) + abs(shift)
    return gain, bias - shift, Sizes(long_run_mean(abs(rewards)).max(), size)
