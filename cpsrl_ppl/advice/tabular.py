"""An MDP as a sparse matrix, with one more choice than the log has actions: go on as today.

Advice needs what `cp.plan` does not give: the values at every stage, and how often a policy reaches each state.
Together these say how much each logged step matters to a value.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from ..planning.linear import LeakyChain, without_loops
from ..runtime.checks import ConvergenceError

type Policy = np.ndarray  # choices [T, S] or probabilities [T, S, A + 1], for T stages; T is 1 if they are all alike

_LONG_RUN = 1e8  # average reward is the limit of discounting, taken here at this many steps
_DENSE_STATES = 200
_ROUNDING = 1e-13
_MOST_ITERATIONS = 1000


class Criterion(NamedTuple):
    """Total reward over a horizon, discounted reward, or with neither, average reward."""

    horizon: int | None
    discount: float | None

    @property
    def gamma(self) -> float:
        return 1.0 if self.horizon else 1 - 1 / _LONG_RUN if self.discount is None else self.discount

    @property
    def scale(self) -> float:
        """Turns a sum of rewards into this criterion."""
        return 1 - self.gamma if self.horizon is None and self.discount is None else 1.0

    @property
    def length(self) -> float:
        """What a reward of 1 at every step is worth."""
        return self.horizon or self.scale / (1 - self.gamma)

    def __str__(self) -> str:
        if self.horizon:
            return "reward of one step" if self.horizon == 1 else f"total reward over at most {self.horizon:,} steps"
        return "average reward per step" if self.discount is None else f"total reward discounted by {self.discount}"


@dataclass(frozen=True, eq=False)
class Tabular:
    rows: sparse.csr_array  # [S * (A + 1), S]. Those of terminal states are empty
    rewards: np.ndarray  # [S, A + 1], less the baseline
    baseline: float  # taken off every reward, and so off every value but `value`, to keep differences exact
    criterion: Criterion
    trust: Any = 1.0  # [S, A + 1]: a choice has its own outcome with this probability, and else today's

    @classmethod
    def of(cls, rows: sparse.csr_array, rewards: np.ndarray, criterion: Criterion) -> Self:
        is_endless = np.diff(rows.indptr).all()
        baseline = float(np.median(rewards[:, -1])) if is_endless else 0.0
        return cls(rows, rewards - baseline, baseline, criterion)

    @property
    def as_today(self) -> Policy:
        S, choices = self.rewards.shape
        return np.full((1, S), choices - 1)

    def with_todays(self, shares: np.ndarray) -> Self:
        """With another mix of actions `[S, A]` as today's, in the states that have one."""
        weights = np.column_stack([shares, ~shares.any(-1)])
        is_pair = np.arange(weights.size) % weights.shape[1] < shares.shape[1]
        rows = with_today(self.rows[is_pair], by_state(weights) @ self.rows, np.ones(shares.shape, bool))
        return replace(
            self, rows=rows, rewards=np.column_stack([self.rewards[:, :-1], (weights * self.rewards).sum(-1)])
        )

    def action_values(self, later: np.ndarray) -> np.ndarray:
        q = self.rewards + self.criterion.gamma * (self.rows @ later).reshape(self.rewards.shape)
        return q[:, -1:] + self.trust * (q - q[:, -1:])

    def values(self, policy: Policy) -> np.ndarray:
        """From each stage on, `[H + 1, S]`. Without a horizon there is one stage, and it follows itself."""
        if not (H := self.criterion.horizon):
            return np.tile(_resolvent(*self._chain(policy, 0), self.criterion.gamma), (2, 1))
        values = np.zeros((H + 1, len(self.rewards)))
        for stage, (rows, rewards) in self._chains(policy, range(H - 1, -1, -1)):
            values[stage] = rewards + rows @ values[stage + 1]
        return values

    def value(self, policy: Policy, initial: np.ndarray) -> float:
        return float(self.criterion.scale * self.values(policy)[0] @ initial + self.baseline * self.criterion.length)

    def occupancy(self, policy: Policy, initial: np.ndarray) -> np.ndarray:
        """The weight `[H or 1, S]` that the criterion puts on each state, at each stage."""
        if not (H := self.criterion.horizon):
            rows, _ = self._chain(policy, 0)
            return self.criterion.scale * _resolvent(rows, initial, self.criterion.gamma, True)[None].clip(0)
        occupancy = np.tile(initial, (H, 1))
        for stage, (rows, _) in self._chains(policy, range(H - 1)):
            occupancy[stage + 1] = occupancy[stage] @ rows
        return occupancy

    def solve(self, allowed: np.ndarray) -> Policy:
        """The best policy among the `allowed` choices. In a tie it goes on as today, if that is allowed."""
        policy = np.where(allowed[:, -1], self.as_today, allowed.argmax(-1))
        if H := self.criterion.horizon:
            policy, values = np.repeat(policy, H, 0), np.zeros(len(allowed))
            for stage in reversed(range(H)):
                policy[stage], values = self._improved(policy[stage], values, allowed)
            return policy
        for _ in range(_MOST_ITERATIONS):
            better, _ = self._improved(policy[0], self.values(policy)[0], allowed)
            if (better == policy[0]).all():
                return policy
            policy = better[None]
        raise ConvergenceError("the search for a policy did not converge: give a horizon or a smaller discount")

    def _improved(self, rule: np.ndarray, later: np.ndarray, allowed: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        q, states = self.action_values(later), np.arange(len(rule))
        best = np.where(allowed, q, -np.inf).argmax(-1)
        rounding = _ROUNDING * (abs(later).max() + abs(q[states, best]))
        rule = np.where(q[states, best] - q[states, rule] > rounding, best, rule)
        return rule, q[states, rule]

    def _chains(self, policy: Policy, stages: range) -> Iterator[tuple[int, tuple[Any, np.ndarray]]]:
        for stage in stages:
            if stage == stages.start or (len(policy) > 1 and (policy[stage] != policy[stage - stages.step]).any()):
                chain = self._chain(policy, stage)
            yield stage, chain

    def _chain(self, policy: Policy, stage: int) -> tuple[Any, np.ndarray]:
        """The transitions `[S, S]` and rewards `[S]` of one stage's rule."""
        rule = probabilities(policy, stage, self.rewards.shape[1])
        trusted = rule * self.trust
        trusted[:, -1] += (rule - trusted).sum(-1)
        rows = by_state(trusted) @ self.rows
        return rows.toarray() if len(rule) <= _DENSE_STATES else rows, (trusted * self.rewards).sum(-1)


def probabilities(policy: Policy, stage: int, choices: int) -> np.ndarray:
    """One stage's rule, as `[S, A + 1]`."""
    rule = policy[stage % len(policy)]
    return rule if rule.ndim == 2 else 1.0 * (rule[:, None] == np.arange(choices))


def with_column(table: np.ndarray, todays: float) -> np.ndarray:
    """`[S, A + 1]` from `[S, A]`."""
    return np.column_stack([table, np.full(len(table), todays, table.dtype)])


def by_state(weights: np.ndarray) -> sparse.csr_array:
    """The matrix that adds up each state's rows with these weights `[S, A]`."""
    used, ends = np.flatnonzero(weights), np.append(0, np.count_nonzero(weights, axis=-1).cumsum())
    return sparse.csr_array((weights.ravel()[used], used, ends), (len(weights), weights.size))


def with_today(rows: sparse.csr_array, today: sparse.csr_array, known: np.ndarray) -> sparse.csr_array:
    """Rows `[S * (A + 1), S]` from those of the pairs and today's. A pair that is not `known` does as today's."""
    S, A = known.shape
    todays = S * A + np.arange(S)[:, None]
    index = np.hstack([np.where(known, np.arange(S * A).reshape(S, A), todays), todays])
    return sparse.vstack([rows, today], format="csr")[index.ravel()]


def _resolvent(rows: Any, vector: np.ndarray, gamma: float, transposed: bool = False) -> np.ndarray:
    """Solve x = vector + γ rows x, or the same with the transpose."""
    if isinstance(rows, np.ndarray):
        return np.linalg.solve(np.eye(len(vector)) - gamma * (rows.T if transposed else rows), vector)
    moves, leak = gamma * without_loops(rows), 1 - gamma * rows.sum(1).clip(max=1)
    try:
        return LeakyChain(moves, leak).solve(vector, transposed)
    except ConvergenceError:
        return LeakyChain(moves, leak, factorise=True).solve(vector, transposed)
