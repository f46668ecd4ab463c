"""Finite horizon, by backward induction: V_h(s) = max_a r(s, a) + E[V_{h+1}(s')], with V_H = 0."""

import jax.numpy as jnp
from jax import lax

from ..core.runtime import Array
from .world import World


def solve(world: World, horizon: int) -> tuple[Array, Array]:
    """The optimal policy `[H, S]` and its first-stage values `[S]`."""

    def stage(values: Array, _: None) -> tuple[Array, Array]:
        q = world.action_values(values)
        return q.max(-1), lax.argmax(q, 1, jnp.int32)

    values, policy = lax.scan(stage, jnp.zeros_like(world.rewards[:, 0]), length=horizon, reverse=True)
    return policy, values


def evaluate(world: World, policy: Array) -> Array:
    """The first-stage values `[S]` of a policy: indices `[H, S]`, or probabilities `[H, S, A]`."""

    def stage(values: Array, rule: Array) -> tuple[Array, None]:
        return world.following(rule).action_values(values)[:, 0], None

    return lax.scan(stage, jnp.zeros_like(world.rewards[:, 0]), policy, reverse=True)[0]
