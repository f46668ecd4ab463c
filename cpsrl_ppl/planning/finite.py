"""Finite horizon, by backward induction: V_h(s) = max_a r(s, a) + E[V_{h+1}(s')], with V_H = 0."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array, on_cpu
from .world import World

_GO_ON, _SETTLED, _IN_DOUBT = range(3)
_ROUNDING = 8 * 2.0**-52
_WATCHED_CELLS = 2**7  # in a smaller world, testing whether to stop costs more than the stages that it saves
_FLOAT32_CELLS = 2**13  # in a smaller world, float32 saves nothing
_GATHERED_CELLS = 2**10  # in a larger world, gathering a rule's rows is worth doing only when the rule changes


class _Stage(NamedTuple):
    """Backward induction, with `left` stages still to do."""

    left: Array
    policy: Array
    values: Array
    change: Array  # what this stage added to the values
    error: Array  # a bound on what float32 has cost the values so far
    verdict: Array


def solve(world: World, horizon: int) -> tuple[Array, Array]:
    """The optimal policy `[H, S]` and its first-stage values `[S]`.

    Once a stage adds the same amount to every state, up to rounding, each earlier one would add it again by the same
    rule. So an MDP that mixes quickly costs a few stages, however long the horizon.
    """
    may_stop = world.weights.size > 8 * _WATCHED_CELLS
    last = _induct(world, horizon, _exact_backup, lambda stage, _: _is_steady(stage) if may_stop else False)
    return last.policy, last.values + last.left * last.change.mean()


def best_policy(world: World, horizon: int) -> tuple[Array, Array]:
    """Just the optimal policy, which takes less work, and whether its values are finite.

    The span of what a stage adds never grows, so m earlier stages can change the difference between two actions by
    at most m spans. Once every best action leads by more than that, it stays the best.

    Large rows that were drawn in float32 are first read in that precision, which is twice as fast. If rounding could
    then have decided any choice, the whole plan is made again in float64.
    """

    def leads_by(margin: Array, stage: _Stage, q: Array, excused: Array = False) -> Array:
        """Whether the best action leads all others by the margin, in every state that is not `excused`."""
        rivals = (q > (stage.values - margin)[:, None]).sum(-1, dtype=jnp.int32)
        return ((rivals <= 1) | world.terminal | excused).all()

    def in_float64() -> _Stage:
        def judge(stage: _Stage, q: Array) -> Array:
            span = jnp.ptp(stage.change)  # where it is down to rounding, even tied actions stay tied
            return leads_by(stage.left * span, stage, q, excused=span <= _ROUNDING * abs(stage.values))

        watched = world.weights.size > _WATCHED_CELLS
        return _induct(world.as_float64(), horizon, _exact_backup, judge if watched else lambda *_: False)

    def judge_float32(stage: _Stage, q: Array) -> Array:
        margin = stage.left * (jnp.ptp(stage.change) + 4 * stage.error) + 2 * stage.error
        return jnp.where(leads_by(2 * stage.error, stage, q), leads_by(margin, stage, q), _IN_DOUBT)

    world = replace(world, rewards=world.rewards.astype(float)).centred()
    if world.weights.dtype == jnp.float32 and world.weights.size > _FLOAT32_CELLS and on_cpu():
        quick = _induct(world, horizon, _float32_backup, judge_float32)
        last = lax.cond(quick.verdict == _IN_DOUBT, in_float64, lambda: quick)
    else:
        last = in_float64()
    return last.policy, jnp.isfinite(last.values).all()


def _induct(
    world: World,
    horizon: int,
    backup: Callable[[World, Array], tuple[Array, Array]],
    judge: Callable[[_Stage, Array], Array],
) -> _Stage:
    """Go back from the end until `judge(stage, action values)` gives a verdict. Earlier stages repeat that rule."""

    def step(later: _Stage, q: Array, error: Array) -> _Stage:
        q = lax.optimization_barrier(q)  # or each reader would compute it again, and might round it differently
        values, rule = _best(q)
        policy = lax.dynamic_update_index_in_dim(later.policy, rule, later.left - 1, 0)
        stage = _Stage(later.left - 1, policy, values, values - later.values, later.error + error, later.verdict)
        return stage._replace(verdict=jnp.int32(judge(stage, q)))

    zeros = jnp.zeros(len(world.terminal))
    end = _Stage(jnp.int32(horizon), jnp.zeros((horizon, len(zeros)), jnp.int32), zeros, zeros, zeros[0], _GO_ON)
    last = lax.while_loop(
        lambda stage: (stage.left > 0) & (stage.verdict == _GO_ON),
        lambda stage: step(stage, *backup(world, stage.values)),
        step(end, world.rewards, 0.0),  # the last stage need not read the rows
    )
    repeated = jnp.arange(horizon)[:, None] < last.left
    return last._replace(policy=jnp.where(repeated, last.policy[last.left], last.policy))


def _exact_backup(world: World, values: Array) -> tuple[Array, Array]:
    return world.action_values(values), 0.0


def _float32_backup(world: World, values: Array) -> tuple[Array, Array]:
    """Action values, and a bound on their error. Only the expectation is float32, of values scaled into [-1, 1].

    The rounding errors in a sum of K random terms grow as √K (Higham and Mary 2019). A row's total is such a sum too.
    """
    centre, size = (values.max() + values.min()) / 2, jnp.maximum(jnp.ptp(values) / 2, jnp.finfo(float).tiny)
    expected = world.expected(((values - centre) / size).astype(jnp.float32)).astype(float)
    roundings = 4 + 2 * math.sqrt(world.weights.shape[-1])
    return world.rewards + (centre + size * expected), roundings * 2.0**-24 * size


def _is_steady(stage: _Stage) -> Array:
    return (abs(stage.change - stage.change.mean()) <= _ROUNDING * abs(stage.values)).all()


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

    def stages_with_one_rule(later: tuple[Array, Array]) -> tuple[Array, Array]:
        chosen = world.under_policy(rule := policy[later[0]])
        return lax.while_loop(
            lambda now: (now[0] >= 0) & (policy[now[0]] == rule).all(),
            lambda now: (now[0] - 1, chosen.action_values(now[1])[:, 0]),
            later,
        )

    if policy.ndim == 2 and world.weights.size > _GATHERED_CELLS and on_cpu():
        policy = jnp.asarray(policy)
        last = world.under_policy(policy[-1]).rewards[:, 0]
        return lax.while_loop(lambda now: now[0] >= 0, stages_with_one_rule, (len(policy) - 2, last))[1]
    return lax.scan(stage, jnp.zeros_like(world.rewards[:, 0]), policy, reverse=True)[0]


def _best(q: Array) -> tuple[Array, Array]:
    """Each state's highest value and the first action that has it. On a CPU, `argmax` would branch, and be slower."""
    if not on_cpu():
        return q.max(-1), lax.argmax(q, 1, jnp.int32)
    values, A = q.max(-1), q.shape[1]
    return values, jnp.where(q == values[:, None], jnp.arange(A, dtype=jnp.int32), A - 1).min(-1)
