"""A world in which each row may be any within an L1 ball, chosen to maximise the next value."""

import jax.numpy as jnp

from ..runtime.arrays import Array, pytree
from .world import World


@pytree
class ExtendedWorld(World):
    """`weights` are the balls' centres. A row of zeros may be any row at all."""

    radius: Array  # [S, A]
    possible: Array  # [S, A, K]: the slots that may gain mass
    tolerance: Array  # on the gain: only value iteration solves such a world

    def expected_next_value(self, values: Array) -> Array:
        """The best row moves half the radius to the best successor, from the worst ones."""
        ahead = values[None, None] if self.successors is None else values[self.successors]
        best = jnp.where(self.possible, ahead, values.min()).max(-1)
        order = ahead.argsort(-1)
        mass = jnp.take_along_axis(self.weights, order, -1) * self.scale[..., None]
        budget = (self.radius / 2).astype(values.dtype)[..., None] - (mass.cumsum(-1) - mass)
        staying = mass - jnp.clip(budget, 0, mass)
        return best - (staying * (best[..., None] - jnp.take_along_axis(ahead, order, -1))).sum(-1)
