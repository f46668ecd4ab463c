"""Infinite horizon: average reward, or discounted.

Value iteration goes first, at a cost that follows the edges. It is accepted only when the span of T h - h,
which bounds the error, is down to rounding. Once it has cost as much as an exact solve would, Howard's
multichain policy iteration takes over from its policy (Puterman, Markov Decision Processes, section 9.2).
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from ..core.runtime import Array
from .chain import discounted_values, gain_and_bias
from .extended import ExtendedWorld
from .world import World

EXACT_STATES = 2048  # above this, successor lists never become an S x S matrix
_MOST_WORK = 2e10  # edges swept before value iteration alone gives up
_ROUNDING = 2.0**-47
_UNDAMPED_SWEEPS = 16


class Solution(NamedTuple):
    policy: Array  # [S]
    gain: Array  # [S]; zero when discounted
    values: Array  # [S]: the bias, or the discounted values
    converged: Array


def solve(world: World, discount: Array | None = None) -> Solution:
    S, A, K = world.weights.shape
    if K < S > EXACT_STATES or isinstance(world, ExtendedWorld):
        return value_iteration(world, discount, min(int(_MOST_WORK) // (S * A * K), 10**7))
    return _policy_iteration(world, discount, value_iteration(world, discount, max(8, 2 * S * S // (A * K))))


def value_iteration(world: World, discount: Array | None, sweeps: int) -> Solution:
    factor = 1.0 if discount is None else discount
    slack = world.tolerance if isinstance(world, ExtendedWorld) else 0

    def sweep(state: tuple[Array, Array, Solution]) -> tuple[Array, Array, Solution]:
        count, h, _ = state
        q = world.action_values(factor * h)
        best = q.max(-1)
        change = best - h
        low, high = change.min(), change.max()
        middle, converged = (low + high) / 2, high - low <= slack + _ROUNDING * (abs(best) + abs(h)).max()
        gain, values = (middle, h) if discount is None else (0.0, h + middle / (1 - discount))
        step = jnp.where(count < _UNDAMPED_SWEEPS, 1, 0.75)  # damping lets periodic chains settle
        found = Solution(q.argmax(-1), jnp.full_like(h, gain), values, converged)
        return count + 1, h + step * (change - middle), found

    zeros = jnp.zeros_like(world.rewards[:, 0])
    start = Solution(zeros.astype(int), zeros, zeros, jnp.array(False))
    return lax.while_loop(lambda s: (s[0] < sweeps) & ~s[2].converged, sweep, (0, zeros, start))[2]


class _Search(NamedTuple):
    best: Solution
    candidate: Array
    banned: Array  # [S, A]
    one_at_a_time: Array
    rounds: Array


def _policy_iteration(world: World, discount: Array | None, start: Solution) -> Solution:
    S = len(start.policy)
    states = jnp.arange(S)

    def improve(search: _Search) -> _Search:
        best, candidate = search.best, search.candidate
        gain, values = _evaluate(world.following(candidate), discount)

        # A leak too small to see in a backup can still drain a whole class. Undo such a switch, and find it.
        fell = (search.rounds > 0) & (gain < best.gain - 1e-9 * abs(best.gain).max()).any()
        switched = candidate != best.policy
        banned = search.banned.at[states, candidate].max(fell & switched & search.one_at_a_time)
        trial = Solution(candidate, gain, values, best.converged)
        best = jax.tree.map(lambda old, new: jnp.where(fell, old, new), best, trial)

        advantage = jnp.where(banned, 0, _advantage(world, discount, best))
        switch = advantage.max(-1) > 0
        one_at_a_time = search.one_at_a_time | fell
        switch &= ~one_at_a_time | (states == switch.argmax())
        best = best._replace(converged=~switch.any() & jnp.isfinite(best.values).all())
        candidate = jnp.where(switch, advantage.argmax(-1), best.policy)
        return _Search(best, candidate, banned, one_at_a_time, search.rounds + 1)

    search = _Search(start, start.policy, jnp.zeros(world.rewards.shape, bool), jnp.array(False), jnp.array(0))
    limit = 100 + 4 * world.rewards.size
    return lax.while_loop(lambda s: ~s.best.converged & (s.rounds < limit), improve, search).best


def _evaluate(chain: World, discount: Array | None) -> tuple[Array, Array]:
    rewards = chain.rewards[:, 0]
    if discount is None:
        return gain_and_bias(chain.matrix(), rewards)
    return jnp.zeros_like(rewards), discounted_values(chain.matrix(), rewards, discount)


def _advantage(world: World, discount: Array | None, current: Solution) -> Array:
    """Positive where an action beats the policy's beyond rounding: in gain if any does, else in value."""

    def over_policy(score: Array) -> Array:
        return score - jnp.take_along_axis(score, current.policy[:, None], -1)

    exists = world.rewards > -jnp.inf
    q = world.action_values((1.0 if discount is None else discount) * current.values)
    size = abs(world.rewards) + world.expected(abs(current.values)) + abs(current.values)[:, None]
    in_value = jnp.where(exists, over_policy(q) - _ROUNDING * size, 0)
    if discount is not None:
        return in_value
    in_gain = jnp.where(exists, over_policy(world.expected(current.gain)), 0)
    noise = _ROUNDING * abs(current.gain).max()
    return jnp.where((in_gain > noise).any(), in_gain - noise, jnp.where(in_gain < -noise, 0, in_value))
