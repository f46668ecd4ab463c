"""Rewards with any other distribution. They have no sufficient statistics, so each one is kept."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array
from ..spec.rewards import log_prob_at
from ..spec.support import Support
from .base import RewardFamily

BLOCK = 512  # raw rewards are stored, and read, in multiples of this


class General(RewardFamily):
    name = "general"
    statistics = ("rewards", "raw_rewards")

    def log_likelihood(self, rewards: Any, statistics: Any, support: Support | None = None) -> Array:
        """The total over all pairs, read from only the blocks that are in use.

        JAX cannot differentiate a loop of unknown length in reverse. So the loop sums the gradient as well, and the
        result is the linear function of the parameters that has this value and this gradient.
        A `support` gives the layout of rewards on transitions.
        """
        raw, shape = statistics.raw_rewards, statistics.visits.shape
        leaves, structure = jax.tree.flatten(rewards)
        leaves = [jnp.asarray(leaf) for leaf in leaves]
        free = [i for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)]
        frozen = lax.stop_gradient(leaves)

        def block_total(parameters: dict[int, Array], block: Array) -> Array:
            index = block * BLOCK + jnp.arange(BLOCK)
            used = jnp.minimum(index, raw.size - 1)
            current = jax.tree.unflatten(structure, [parameters.get(i, leaf) for i, leaf in enumerate(frozen)])
            entries, table = raw.pairs[used], shape
            if support:
                table, where = support.shape, jnp.divmod(entries, shape[1])
                slots = ((support.successors[where] == raw.next_states[used, None]) & support.mask[where]).argmax(-1)
                entries = entries * table[-1] + slots
            return jnp.where(index == used, log_prob_at(current, table, entries, raw.values[used]), 0).sum()

        def add_block(block: Array, total: Any) -> Any:
            return jax.tree.map(jnp.add, total, jax.value_and_grad(block_total)(point, block))

        point = {i: frozen[i] for i in free}
        blocks = (raw.size + BLOCK - 1) // BLOCK
        value, gradient = lax.fori_loop(0, blocks, add_block, (0.0, jax.tree.map(jnp.zeros_like, point)))
        changes = {i: jnp.where(jnp.isfinite(frozen[i]), leaves[i] - frozen[i], 0) for i in free}
        # A probability of zero has an infinite slope, which would make the value NaN.
        return value + sum((jnp.where(jnp.isfinite(gradient[i]), gradient[i], 0) * changes[i]).sum() for i in free)


GENERAL = General()
