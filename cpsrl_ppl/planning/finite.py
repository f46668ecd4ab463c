"""Finite horizon, by backward induction: V_h(s) = max_a r(s, a) + E[V_{h+1}(s')], with V_H = 0."""

import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array, on_cpu
from .world import World


def solve(world: World, horizon: int, *, policy_only: bool = False) -> tuple[Array, Array]:
    """The optimal policy `[H, S]` and its first-stage values `[S]`, which are only approximate with `policy_only`.

    Once a stage adds the same amount to every state, up to rounding, each earlier one would add it again by the same
    rule. So an MDP that mixes quickly costs a few stages, however long the horizon.

    The policy settles sooner than that. The span of what a stage adds never grows, so m earlier stages can change
    the difference between two actions by at most m spans. If every best action leads by more, it stays the best.
    """
    zeros = jnp.zeros_like(world.rewards[:, 0])
    rounding, may_stop_early = 8 * jnp.finfo(zeros.dtype).eps, world.weights.size > 2**7

    def is_settled(left: Array, q: Array, values: Array, change: Array) -> Array:
        steady = (abs(change - change.mean()) <= rounding * abs(values)).all()
        if not policy_only:
            return steady
        rivals = (q >= (values - left * jnp.ptp(change))[:, None]).sum(-1, dtype=jnp.int32)
        return steady | ((rivals == 1) | world.terminal).all()

    def stage(state: tuple[Array, ...], q: Array) -> tuple[Array, ...]:
        left, policy, later, _, _ = state
        q = lax.optimization_barrier(q)  # or each reader would compute it again, and might round it differently
        values, rule = _best(q)
        settled = is_settled(left - 1, q, values, values - later) if may_stop_early else jnp.array(False)
        policy = lax.dynamic_update_index_in_dim(policy, rule, left - 1, 0)
        return left - 1, policy, values, zeros[0] if policy_only else (values - later).mean(), settled

    end = (jnp.int32(horizon), jnp.zeros((horizon, len(zeros)), jnp.int32), zeros, zeros[0], False)
    left, policy, values, rise, _ = lax.while_loop(
        lambda state: (state[0] > 0) & ~state[4],
        lambda state: stage(state, world.action_values(state[2])),
        stage(end, world.rewards),  # the last stage need not read the rows
    )
    return jnp.where(jnp.arange(horizon)[:, None] < left, policy[left], policy), values + left * rise


def gaps(world: World, horizon: int) -> tuple[Array, Array]:
    """The optimal first-stage values `[S]`, and how far each action falls short of the best, `[H, S, A]`."""

    def stage(later: Array, _: None) -> tuple[Array, Array]:
        q = world.action_values(later)
        return q.max(-1), q.max(-1, keepdims=True) - q

    return lax.scan(stage, jnp.zeros(len(world.terminal)), length=horizon, reverse=True)


def evaluate(world: World, policy: Array) -> Array:
    """The first-stage values `[S]` of a policy: indices `[H, S]`, or probabilities `[H, S, A]`."""

    def stage(values: Array, rule: Array) -> tuple[Array, None]:
        return world.under_policy(rule).action_values(values)[:, 0], None

    return lax.scan(stage, jnp.zeros_like(world.rewards[:, 0]), policy, reverse=True)[0]


def _best(q: Array) -> tuple[Array, Array]:
    """Each state's highest value and the first action that has it. On a CPU, `argmax` would branch, and be slower."""
    if not on_cpu():
        return q.max(-1), lax.argmax(q, 1, jnp.int32)
    values, A = q.max(-1), q.shape[1]
    return values, jnp.where(q == values[:, None], jnp.arange(A, dtype=jnp.int32), A - 1).min(-1)
