"""Infinite horizon: average reward, or discounted.

Value iteration goes first, at a cost that follows the edges. It is accepted only when the span of T h - h,
which bounds the error, is down to rounding. Once it has cost as much as an exact solve would, Howard's
multichain policy iteration takes over from its policy (Puterman, Markov Decision Processes, section 9.2).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..runtime.arrays import Array
from .chain import Sizes, discounted_values, gain_and_bias
from .extended import ExtendedWorld
from .world import World

EXACT_STATES = 2048  # above this, successor lists never become an S x S matrix
_MOST_WORK = 2e10  # edges swept before value iteration alone gives up
ROUNDING = 2.0**-47
SAME_GAIN = 2.0**-43  # gains closer than this, relative to the rewards behind them, count as equal
_RARE = 1e-5
_UNDAMPED_SWEEPS = 16
_LOOK_AHEADS = 4


class Solution(NamedTuple):
    policy: Array  # [S]
    gain: Array  # [S]; zero when discounted
    values: Array  # [S]: the bias, or the discounted values
    converged: Array


def solve(world: World, discount: Array | None = None) -> Solution:
    S, A, K = world.weights.shape
    if (K < S and S > EXACT_STATES) or isinstance(world, ExtendedWorld):
        return value_iteration(world, discount, min(int(_MOST_WORK) // (S * A * K), 10**7))
    return _policy_iteration(world, discount, value_iteration(world, discount, max(8, 2 * S * S // (A * K))))


def is_in_doubt(world: World, found: Solution) -> Array:
    """Whether an action that seems to tie in gain might, by rare moves in a row, lead to a better or a worse class."""
    (S, A), gain = world.rewards.shape, found.gain
    slack, states = 8 * SAME_GAIN * abs(gain).max(), jnp.arange(S)[:, None, None]

    def look() -> Array:
        successors = jnp.arange(S) if world.successors is None else world.successors
        is_rare = (world.weights > 0) & (world.weights < _RARE) & (abs(gain[successors] - gain[states]) > slack)
        may_leave = ((world.weights > 0) & (successors != states)).any((1, 2)) & ~world.terminal
        ties = (abs(world.expected(gain) - gain[:, None]) <= slack) & (jnp.arange(A) != found.policy[:, None])
        return is_rare.any() & (ties & may_leave[:, None]).any()

    return lax.cond(jnp.ptp(gain) > slack, look, lambda: jnp.array(False))


def value_iteration(world: World, discount: Array | None, sweeps: int) -> Solution:
    factor = 1.0 if discount is None else discount
    slack = world.tolerance if isinstance(world, ExtendedWorld) else 0
    looks_ahead = world.weights.size > 2**13 and world.weights.shape[1] > 2 and not isinstance(world, ExtendedWorld)

    def look_ahead(h: Array, policy: Array) -> Array:
        """Improve `h` by sweeps under one policy, at 1/A of the cost. Only full sweeps test for convergence."""
        chain = world.under_policy(policy)
        return lax.fori_loop(0, 12, lambda _, h: (v := chain.action_values(factor * h)[:, 0]) - v.mean(), h)

    def sweep(state: tuple[Array, Array, Solution]) -> tuple[Array, Array, Solution]:
        count, h, _ = state
        q = lax.cond(looks_ahead and count == 0, lambda: world.rewards, lambda: world.action_values(factor * h))
        best = q.max(-1)
        change = best - h
        low, high = change.min(), change.max()
        middle, converged = (low + high) / 2, high - low <= slack + ROUNDING * (abs(best) + abs(h)).max()
        gain, values = (middle, h) if discount is None else (0.0, h + middle / (1 - discount))
        step = jnp.where(count < _UNDAMPED_SWEEPS, 1, 0.75)  # damping lets periodic chains settle
        found = Solution(q.argmax(-1), jnp.full_like(h, gain), values, converged)
        h += step * (change - middle)
        if looks_ahead:
            h = lax.cond((count < _LOOK_AHEADS) & ~converged, look_ahead, lambda h, _: h, h, found.policy)
        return count + 1, h, found

    zeros = jnp.zeros_like(world.rewards[:, 0])
    start = Solution(zeros.astype(int), zeros, zeros, jnp.array(False))
    return lax.while_loop(lambda s: (s[0] < sweeps) & ~s[2].converged, sweep, (0, zeros, start))[2]


class _Search(NamedTuple):
    best: Solution
    candidate: Array
    record: Array  # [S]: the highest gain so far
    sizes: Sizes  # of `best`
    banned: Array  # [S, A]
    one_at_a_time: Array
    rounds: Array


def _policy_iteration(world: World, discount: Array | None, start: Solution) -> Solution:
    states = jnp.arange(len(start.policy))

    def improve(search: _Search) -> _Search:
        gain, values, sizes = _evaluate(world.under_policy(search.candidate), discount)
        trial = Solution(search.candidate, gain, values, search.best.converged)

        # A leak too small to see in a backup can still drain a whole class. When the gain falls, undo the step,
        # switch one state at a time to find the action at fault, and ban that until the gain next rises.
        margin = SAME_GAIN * jnp.maximum(sizes.gain, search.sizes.gain)
        fell = (gain < search.record - margin).any()
        stale = ~fell & (gain > search.record + margin).any()
        at_fault = fell & search.one_at_a_time & (trial.policy != search.best.policy)
        banned, one_at_a_time = search.banned.at[states, trial.policy].max(at_fault), search.one_at_a_time | fell
        best, sizes = jax.tree.map(
            lambda old, new: jnp.where(fell, old, new), (search.best, search.sizes), (trial, sizes)
        )

        # A value that is a difference of large terms has the rounding error of those terms. At first we ignore that,
        # and switch to any action that seems better, since it often is. After many rounds the search must be
        # cycling on rounding errors, so from then on an action has to be better by more than them.
        trusted = sizes._replace(values=jnp.where(search.rounds > 20 + len(states), sizes.values, abs(best.values)))
        advantage = _advantage(world, discount, best, trusted, banned & ~stale)
        switch = advantage.max(-1) > 0
        switch &= ~one_at_a_time | (states == switch.argmax())
        return _Search(
            best._replace(converged=~switch.any() & jnp.isfinite(best.values).all()),
            jnp.where(switch, advantage.argmax(-1), best.policy),
            jnp.maximum(search.record, best.gain),
            sizes,
            banned & ~stale,
            one_at_a_time,
            search.rounds + 1,
        )

    nothing, limit = jnp.zeros(world.rewards.shape, bool), 100 + 20 * world.rewards.size
    search = _Search(start, start.policy, start.gain - jnp.inf, Sizes(0.0, start.values), nothing, False, 0)
    return lax.while_loop(lambda s: ~s.best.converged & (s.rounds < limit), improve, search).best


def _evaluate(chain: World, discount: Array | None) -> tuple[Array, Array, Sizes]:
    """The gain, and the bias or the discounted values."""
    rewards = chain.rewards[:, 0]
    if discount is not None:
        return jnp.zeros_like(rewards), *discounted_values(chain.matrix(), rewards, discount)
    return gain_and_bias(chain.matrix(), rewards)


def _advantage(world: World, discount: Array | None, current: Solution, sizes: Sizes, banned: Array) -> Array:
    """Positive where an action beats the policy's beyond rounding: in gain if any does, else in value."""

    def over_policy(score: Array) -> Array:
        lead = score - jnp.take_along_axis(score, current.policy[:, None], -1)
        return jnp.where(banned | (world.rewards == -jnp.inf), -jnp.inf, lead)

    q = world.action_values((1.0 if discount is None else discount) * current.values)
    size = abs(world.rewards) + world.expected(sizes.values) + sizes.values[:, None]
    in_value = over_policy(q) - ROUNDING * size
    if discount is not None:
        return in_value
    in_gain, slack = over_policy(world.expected(current.gain)), SAME_GAIN * sizes.gain
    return jnp.where((in_gain > 3 * slack).any(), in_gain - 3 * slack, jnp.where(in_gain < -slack, 0, in_value))
