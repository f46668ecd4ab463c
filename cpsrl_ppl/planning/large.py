"""Multichain policy iteration for a large MDP, on the host and on its edges alone.

Howard's step carries news of a reward one state further, which along a path of S states would take S rounds. So the
search also looks ahead by sweeps, and tries sending every state towards those that just improved. Average reward starts
from the best policy at a discount near 1, whose chains are never hard to value. Those are only guesses: the search ends
when no action beats the policy's exact values.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from ..runtime.blas import single_threaded_blas
from ..runtime.checks import ConvergenceError
from .linear import scaled, sources
from .stationary import ROUNDING
from .valuation import Valuation

_NEAR_ONE = 1 - 1e-8
_SWEEPS = 64  # of each look ahead
_MOST_ROUNDS, _IDLE_ROUNDS = 1000, 4
_HARMLESS = 1e-3  # of the range of the rewards
_LIKELY = 0.05  # of a row's largest probability


@dataclass(frozen=True, eq=False)
class SparseWorld:
    rows: sparse.csr_array  # [A * S, S]. Actions come first, since NumPy is slow to reduce over a short last axis
    rewards: np.ndarray  # [A, S]; minus infinity masks an action

    @classmethod
    def of(cls, weights: np.ndarray, successors: np.ndarray | None, rewards: np.ndarray, terminal: np.ndarray) -> Self:
        """From the parts of a `World`. Terminal states and masked actions lead back to where they are."""
        (S, A), rests = rewards.shape, (terminal[:, None] | (rewards == -np.inf)).T
        a, s, k = np.nonzero((weights.swapaxes(0, 1) > 0) & ~rests[..., None])
        edges = weights[s, a, k].astype(float), (a * S + s, k if successors is None else successors[s, a, k])
        loops = np.ones(rests.sum()), (np.flatnonzero(rests), np.nonzero(rests)[1])
        rows = sparse.csr_array(edges, (A * S, S)) + sparse.csr_array(loops, (A * S, S))
        return cls(scaled(rows, 1 / rows.sum(1)), np.ascontiguousarray(rewards.T))

    def expected(self, values: np.ndarray) -> np.ndarray:
        return (self.rows @ values).reshape(self.rewards.shape)

    def over_edges(self, terms: np.ndarray) -> np.ndarray:
        """The expectation `[A, S]` of a term for each edge."""
        return np.add.reduceat(self.rows.data * terms, self.rows.indptr[:-1]).reshape(self.rewards.shape)

    def changes(self, values: np.ndarray) -> np.ndarray:
        """Along each edge."""
        return values[self.rows.indices] - values[self._edge_states]

    def value(self, policy: np.ndarray, discount: float | None) -> Valuation:
        """Of action indices `[S]`, or probabilities `[S, A]`."""
        A, S = self.rewards.shape
        chances = policy if policy.ndim == 2 else policy[:, None] == np.arange(A)
        s, a = np.nonzero(chances)
        mix = sparse.csr_array((chances[s, a].astype(float), (s, a * S + s)), (S, A * S))
        return Valuation.of(mix @ self.rows, mix @ self.rewards.ravel(), discount)

    def nearest(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For each state, the target that the fewest likely moves reach, and their number; or else itself, and S."""
        S, indices = len(targets), np.flatnonzero(targets)
        steps, _, found = dijkstra(self._likely_sources, True, indices, True, unweighted=True, min_only=True)
        return np.where(found < 0, np.arange(S), found), steps.clip(max=S)

    @cached_property
    def reward_range(self) -> float:
        return float(np.ptp(self.rewards[self.rewards > -np.inf]))

    @cached_property
    def _edge_states(self) -> np.ndarray:
        return sources(self.rows) % self.rows.shape[1]

    @cached_property
    def _likely_sources(self) -> sparse.csr_array:
        rows, S = self.rows, self.rows.shape[1]
        likely = rows.data >= _LIKELY * np.maximum.reduceat(rows.data, rows.indptr[:-1])[sources(rows)]
        edges = rows.indices[likely].astype(np.int32), self._edge_states[likely].astype(np.int32)
        return sparse.csr_array((rows.data[likely], edges), (S, S))


@single_threaded_blas()
def solve(world: SparseWorld, discount: float | None, policy: np.ndarray) -> tuple[np.ndarray, Valuation]:
    """The best policy and its worth, starting from this one."""
    if len(world.rewards) == 1 or (discount is not None and discount <= _NEAR_ONE):
        return _search(world, discount, policy)
    policy, worth = _search(world, discount, _search(world, _NEAR_ONE, policy)[0])
    if discount is not None or worth.errors.max() <= _HARMLESS * world.reward_range:
        return policy, worth
    # A trap's vast bias hides the actions that would close it for good. So also try the policy that shuns rare moves.
    is_leaky = world.over_edges(world.rows.data < 1 - _NEAR_ONE) > 0
    wary = replace(world, rewards=world.rewards - is_leaky * len(policy) * world.reward_range)
    other = _search(wary, _NEAR_ONE, policy)[0]
    rises = world.value(other, None).rises_in(worth)
    return _search(world, None, np.where(rises, other, policy)) if rises.any() else (policy, worth)


def _search(world: SparseWorld, discount: float | None, policy: np.ndarray) -> tuple[np.ndarray, Valuation]:
    """Howard's iteration, with bolder steps. `idle` counts the rounds since a value last rose beyond rounding."""
    worth, states = world.value(policy, discount), np.arange(len(policy))
    banned, idle = np.zeros(world.rewards.shape, bool), 0
    for count in range(_MOST_ROUNDS):
        # The bound on a value's rounding is far above its usual error. So a small one is ignored until progress stops.
        is_ignored = (worth.errors < _HARMLESS * world.reward_range) & (idle < _IDLE_ROUNDS)
        errors = np.where(is_ignored, ROUNDING * abs(worth.values), worth.errors)
        lead, measure = _lead(world, discount, policy, worth, errors, banned)
        if not (improves := lead.max(0) > 0).any():
            return policy, worth
        candidate, floor = np.where(improves, lead.argmax(0), policy), worth.values
        if count % 3 == 2:  # taking the better of two policies in each state is at least as good as either
            bold = np.where(improves, candidate, _towards(world, lead, measure, policy))
            other = world.value(bold, discount)
            is_better = other.beats(worth)
            candidate = np.where(is_better, bold, candidate)
            floor = np.where(is_better, other.values + (other.level - worth.level), floor)
        if discount is not None and idle == 0:
            candidate = _look_ahead(world, discount, candidate, floor, worth.level)

        # A leak too small to see in a backup can still drain a whole class. When the gain falls, halve the step until
        # it does not, or until one action is to blame. Ban that until the gain next rises.
        while (fell := worth.rises_in(trial := world.value(candidate, discount))).any():
            switched = np.flatnonzero(candidate != policy)
            if len(switched) == 1:
                banned[candidate[switched], switched] = True
                break
            suspects = switched[fell[switched]] if fell[switched].any() else switched
            candidate = np.where(np.isin(states, suspects[: -(-len(suspects) // 2)]), candidate, policy)
        else:
            if measure is worth.gain:  # if the rise is too small to see, a step in value must not undo it
                banned[policy, states] |= improves & (candidate != policy)
            banned[candidate, states] = False
            banned &= ~trial.rises_in(worth).any()
            idle = 0 if trial.beats(worth).any() else idle + 1
            policy, worth = candidate, trial
    raise ConvergenceError("the search for a policy did not converge: give a horizon or a smaller discount")


def _lead(
    world: SparseWorld,
    discount: float | None,
    policy: np.ndarray,
    worth: Valuation,
    errors: np.ndarray,
    banned: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """How far each action beats the policy's beyond rounding, and in what: the gain if any does, else the values."""
    own, factor = (policy, np.arange(len(policy))), 1.0 if discount is None else discount
    q = np.where(banned, -np.inf, world.rewards) + factor * world.expected(worth.values)
    in_value = q - q[own] - (ROUNDING * abs(world.rewards) + world.expected(errors) + errors)
    if np.ptp(worth.gain) <= worth.gain_error:
        return in_value, worth.values
    # Only the moves between different gains are summed, so that a rare one is not lost in the rounding of the others.
    changes = world.changes(worth.gain)
    differs = abs(changes) > worth.gain_error
    drift, slack = world.over_edges(changes * differs), worth.gain_error * world.over_edges(differs)
    hidden = np.clip(0, (drift - slack)[own], (drift + slack)[own])  # the policy's own drift is 0, but for unseen moves
    in_gain = np.where(q == -np.inf, -np.inf, drift - 2 * slack - hidden.clip(0))
    if (in_gain > 0).any():
        return in_gain, worth.gain
    return np.where(drift + slack < hidden, -np.inf, in_value), worth.values


def _towards(world: SparseWorld, lead: np.ndarray, measure: np.ndarray, policy: np.ndarray) -> np.ndarray:
    """Send each state towards the nearest one that improves, if that will be better off, at the least loss a step."""
    best = lead.max(0)
    target, distance = world.nearest(best > 0)
    progress = -world.over_edges(np.sign(world.changes(distance)))
    rate = progress / (np.finfo(float).eps - lead.clip(max=0) / (np.ptp(measure) + best.max()))
    return np.where((rate.max(0) > 0) & (measure < (measure + best)[target]), rate.argmax(0), policy)


def _look_ahead(
    world: SparseWorld, discount: float, policy: np.ndarray, values: np.ndarray, level: float
) -> np.ndarray:
    """The greedy policy after some sweeps, which is worth at least as much as they show. Ties keep to `policy`."""
    rewards, states = world.rewards - (1 - discount) * level, np.arange(len(policy))
    for _ in range(_SWEEPS):
        q = rewards + world.expected(discount * values)
        values = q.max(0)
    return np.where(values - q[policy, states] > ROUNDING * abs(values), q.argmax(0), policy)
