"""The planner as users call it: checked, batched and in float64."""

import functools
import math
import numbers
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..runtime.arrays import Array, with_float64
from ..runtime.checks import first_true_index, whole_number
from ..runtime.limits import require_memory
from ..runtime.parallel import in_pieces
from ..spec.mdp import MDP
from ..spec.mdp_spec import SUM_TOLERANCE, MDPSpec
from . import finite, stationary
from .world import World

_COMPILED_STATES = 128  # above this, what value iteration leaves unsolved goes to `large.py`
_SWEEPS, _SWEPT_CELLS = 256, 10**7  # that value iteration stops when it has passed both

UNCONVERGED = (
    f"the planner did not converge. Above {stationary.EXACT_STATES} states, a team solves an MDP with a declared "
    "support by value iteration alone, which needs it to mix in reasonable time and to have one gain for all "
    "states: play episodes, or give the transitions densely"
)


@dataclass(frozen=True, eq=False)
class Plan:
    """A policy and what it is worth. A batch of MDPs adds its axes in front."""

    policy: np.ndarray  # [H, S] with a horizon, else [S]
    values: np.ndarray  # [S]: first-stage values, discounted values, or the gain of each state
    value: Any  # the mean of `values` under the start distribution
    bias: np.ndarray | None = None  # [S], for average reward: defined up to a constant


@with_float64
def plan(
    mdp: MDP | Sequence[MDP], *, horizon: int | None = None, discount: float | None = None, policy: Any = None
) -> Plan:
    """Solve an MDP, a batch or a list of them: over a `horizon`, with a `discount`, or else for average reward.

    Given a `policy`, value that instead. It holds action indices `[S]` or probabilities `[S, A]`; with a horizon
    it may also differ by stage, as `[H, S]` or `[H, S, A]`.
    """
    if isinstance(mdp, Sequence) and mdp and all(isinstance(each, MDP) for each in mdp):
        plans = [vars(plan(each, horizon=horizon, discount=discount, policy=policy)) for each in mdp]
        return Plan(**jax.tree.map(lambda *parts: np.stack(parts), *plans))
    if not isinstance(mdp, MDP):
        raise TypeError(f"plan takes a cp.MDP or a list of them, not {type(mdp).__name__}")
    check_criterion(horizon, discount)
    batch, space, count = mdp.batch_shape, mdp.space, math.prod(mdp.batch_shape)
    if horizon is not None:
        horizon = whole_number("horizon", horizon)
        rules = count * horizon if policy is None else horizon
        require_memory(8.0 * rules * space.shape[0], "this policy", "shorten the horizon")
    given = None if policy is None else checked_policy(policy, space, horizon)

    rows = mdp.rows.reshape(count, *space.support.shape)
    rewards = np.where(space.allowed, mdp.mean_rewards, -np.inf).reshape(count, *space.shape)
    successors = None if space.support.is_dense else space.support.successors
    rule, schedule = given, None
    if horizon and given is not None:
        rule, schedule = (given[0], None) if (given == given[0]).all() else (None, given)
    discount = None if discount is None else float(discount)
    settings = (successors, space.terminal, rule, schedule, discount, horizon)
    found, values, bias, converged = in_pieces(lambda *piece: _solve_each(*piece, *settings), rows, rewards)
    for i in np.flatnonzero(~converged):
        from . import large  # SciPy's sparse solvers are slow to import

        world = large.SparseWorld.of(rows[i], successors, rewards[i], space.terminal)
        if rule is None:
            found[i], worth = large.solve(world, discount, found[i])
        else:
            worth = world.value(rule, discount)
        if discount is None:
            values[i], bias[i] = worth.gain, worth.values - worth.values.max()
        else:
            values[i] = worth.values + worth.level
    if not np.isfinite(values).all():
        raise ValueError("the values overflow float64: scale the rewards down")
    values = values.reshape(*batch, -1)
    result = Plan(found.reshape(batch + found.shape[1:]) if given is None else given, values, values @ space.initial)
    return result if bias is None else replace(result, bias=bias.reshape(values.shape))


@functools.partial(jax.jit, static_argnames="horizon")
def _solve_each(
    rows: Array,
    rewards: Array,
    successors: Array | None,
    terminal: Array,
    rule: Array | None,
    schedule: Array | None,
    discount: Array | None,
    horizon: int | None,
) -> tuple[Array, Array, Array | None, Array]:
    """A policy to be valued is one `rule` for every stage, or a `schedule` of them."""

    def solve(parts: tuple[Array, Array]) -> tuple[Array, Array, Array | None, Array]:
        weights, means = lax.optimization_barrier(parts)  # or each reader would copy the MDP out of the batch
        world = World(weights, None, successors, means, terminal, None).as_float64()
        if schedule is not None:
            return None, finite.evaluate(world, schedule), None, jnp.array(True)
        world = world if rule is None else world.under_policy(rule)
        if horizon is not None:
            policy, values = finite.solve(world, horizon)
            return policy if rule is None else None, values, None, jnp.array(True)
        if len(terminal) <= _COMPILED_STATES:
            best = stationary.solve(world, discount)
        else:
            best = stationary.value_iteration(world, discount, max(_SWEEPS, _SWEPT_CELLS // world.weights.size))
        if discount is not None:
            return best.policy, best.values, None, best.converged
        is_sure = True if rule is not None else ~stationary.is_in_doubt(world, best)
        return best.policy, best.gain, best.values - best.values.max(), best.converged & is_sure

    return lax.map(solve, (rows, rewards))


def check_criterion(horizon: int | None, discount: float | None) -> None:
    if horizon is not None and discount is not None:
        raise ValueError("give a horizon or a discount, not both")
    if discount is not None and not (isinstance(discount, numbers.Real) and 0 <= discount < 1):
        raise ValueError(f"discount must lie in [0, 1), not {discount!r}; leave it out for average reward")


def checked_policy(policy: Any, space: MDPSpec, horizon: int | None) -> np.ndarray:
    S, A = space.shape
    policy = np.asarray(policy)
    by_index = policy.dtype.kind in "iu"
    rule = (S,) if by_index else (S, A)
    full = rule if horizon is None else (horizon, *rule)
    if policy.shape not in (rule, full):
        raise ValueError(
            f"a policy holds integer actions of shape {[S]} or probabilities of shape {[S, A]}, with one such "
            f"rule for each stage if it varies; this one is {policy.dtype} of shape {list(policy.shape)}"
        )
    if by_index and (bad := first_true_index((policy < 0) | (policy >= A))):
        raise ValueError(f"the policy takes action {policy[bad]} in {space.describe(bad[-1])}, but A = {A}")
    chance = (policy[..., None] == np.arange(A)) if by_index else policy.astype(float)
    if bad := first_true_index((chance > 0) & ~space.allowed & ~space.terminal[:, None]):
        raise ValueError(f"the policy plays {space.describe(*bad[-2:])}, which is not allowed")
    proper = (abs(chance.sum(-1) - 1) <= SUM_TOLERANCE) & (chance >= 0).all(-1)
    if bad := first_true_index(~proper & ~space.terminal):
        raise ValueError(f"the policy's probabilities in {space.describe(bad[-1])} do not sum to 1")
    chance = np.where(space.terminal[:, None], space.allowed, chance)
    return np.broadcast_to(chance.argmax(-1) if by_index else chance / chance.sum(-1, keepdims=True), full)
