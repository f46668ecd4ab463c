"""Rewards with any other distribution. They have no sufficient statistics, so each one is kept."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from ..runtime.arrays import Array
from ..spec.rewards import log_prob_at
from ..spec.support import Support
from .base import RewardFamily

BLOCK = 512  # raw rewards are stored, and read, in multiples of this


class General(RewardFamily):
    name = "general"
    statistics = ("rewards", "raw_rewards")

    def log_likelihood(self, rewards: Any, statistics: Any, support: Support | None = None) -> Array:
        """The total over all pairs. A `support` gives the layout of rewards on transitions."""
        return _total(statistics.visits.shape, *jax.tree.map(jnp.asarray, (rewards, statistics.raw_rewards, support)))


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _total(shape: tuple[int, int], rewards: Any, raw: Any, support: Support | None) -> Array:
    return _over_blocks(lambda block: _block_total(shape, rewards, raw, support, block), raw, 0.0)


@functools.partial(_total.defjvp, symbolic_zeros=True)
def _total_and_slope(shape: tuple[int, int], primals: Any, tangents: Any) -> tuple[Array, Array]:
    """JAX cannot differentiate a loop of unknown length in reverse, so the loop sums the gradient as well."""
    rewards, raw, support = primals
    (leaves, structure), changes = jax.tree.flatten(rewards), jax.tree.leaves(tangents[0])
    point = {i: leaves[i] for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)}
    point = {i: leaf for i, leaf in point.items() if jnp.issubdtype(leaf.dtype, jnp.floating)}

    def block_total(free: dict[int, Array], block: Array) -> Array:
        current = jax.tree.unflatten(structure, [free.get(i, leaf) for i, leaf in enumerate(leaves)])
        return _block_total(shape, current, raw, support, block)

    zeros = 0.0, jax.tree.map(jnp.zeros_like, point)
    value, gradient = _over_blocks(functools.partial(jax.value_and_grad(block_total), point), raw, zeros)
    # A probability of zero has an infinite slope, which would make the whole gradient NaN.
    slopes = {i: jnp.where(jnp.isfinite(gradient[i]) & jnp.isfinite(point[i]), gradient[i], 0) for i in point}
    return value, sum(((slopes[i] * changes[i]).sum() for i in point), jnp.zeros(()))


def _over_blocks(function: Any, raw: Any, zeros: Any) -> Any:
    """Summed over only the blocks that are in use."""
    blocks = -(-raw.size // _runs_in_block(raw))
    return lax.fori_loop(0, blocks, lambda block, total: jax.tree.map(jnp.add, total, function(block)), zeros)


def _runs_in_block(raw: Any) -> int:
    return BLOCK // raw.run_length


def _block_total(shape: tuple[int, ...], rewards: Any, raw: Any, support: Support | None, block: Array) -> Array:
    index = block * _runs_in_block(raw) + jnp.arange(_runs_in_block(raw))
    used = jnp.minimum(index, raw.size - 1)
    entries, values = raw.pairs[used], raw.values[used].reshape(len(used), -1)
    if support:
        shape, where = support.shape, jnp.divmod(entries, shape[1])
        slots = ((support.successors[where] == raw.next_states[used, None]) & support.mask[where]).argmax(-1)
        entries = entries * shape[-1] + slots
    is_padding = jnp.isnan(values)
    densities = log_prob_at(rewards, shape, entries[:, None], jnp.where(is_padding, values[:, :1], values))
    return jnp.where((index == used)[:, None] & ~is_padding, densities, 0).sum()


GENERAL = General()
