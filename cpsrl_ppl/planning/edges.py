"""A world whose rows are a few observed transitions, plus a weight that is spread evenly over all states.

That is the mean of a Dirichlet posterior without a support. Its rows are dense, but a backup costs only its edges.
"""

from typing import NamedTuple, Self

import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array, pytree
from .world import World

CHUNK = 2**11  # edges that are read at once


class Edges(NamedTuple):
    counts: Array  # [S * A, S]
    cells: Array  # flat indices into that, in whole chunks
    size: Array  # how many of them are in use


@pytree
class EdgeWorld(World):
    """`weights` is `[S, A, 1]`, and holds the even share. Only a finite horizon can be solved in it."""

    edges: Edges

    def expected_next_value(self, values: Array) -> Array:
        counts, cells, size = self.edges

        def add(chunk: Array, totals: Array) -> Array:
            some = lax.dynamic_slice_in_dim(cells, chunk * CHUNK, CHUNK)
            pairs, states = lax.div(some, jnp.int32(len(values))), lax.rem(some, jnp.int32(len(values)))
            terms = jnp.where(chunk * CHUNK + jnp.arange(CHUNK) < size, counts.ravel()[some] * values[states], 0)
            return totals.at[pairs].add(terms, mode="promise_in_bounds")

        totals = lax.fori_loop(0, (size + CHUNK - 1) // CHUNK, add, self.weights.ravel() * values.mean())
        return totals.reshape(self.scale.shape) * self.scale

    def as_float64(self) -> Self:
        return self
