"""A log's decisions, as the columns that advice is computed from."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse

from ..spec.endings import UNNAMED
from ..spec.log import Log, canonical_order, tally
from ..spec.steps import Steps

_FEWEST_UNITS = 10  # with fewer, folds are made of single rows


@dataclass(frozen=True, eq=False)
class Rows:
    shape: tuple[int, int]
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray  # `UNNAMED` where the log was cut off
    units: np.ndarray | None
    probabilities: np.ndarray | None

    @classmethod
    def of(cls, log: Log) -> Self:
        states, actions, rewards, next_states = log.steps[:4]
        if last := log.unfinished:
            states, actions = np.append(states, last.states), np.append(actions, last.actions)
            rewards, next_states = np.append(rewards, last.rewards), np.append(next_states, np.full(len(last), UNNAMED))
        units, probabilities = log.of_all_rows("units"), log.of_all_rows("probabilities")
        rows = cls(log.shape, states, actions, rewards, next_states, units, probabilities)
        return rows.take(~log.terminal[rows.states])

    def __len__(self) -> int:
        return len(self.states)

    def take(self, which: np.ndarray) -> Self:
        columns = {name: getattr(self, name) for name in self.__dataclass_fields__ if name != "shape"}
        return replace(self, **{name: column[which] for name, column in columns.items() if column is not None})

    @property
    def steps(self) -> Steps:
        return Steps(self.states, self.actions, self.rewards, self.next_states)

    @cached_property
    def pairs(self) -> np.ndarray:
        return self.steps.pairs(self.shape[1])

    @cached_property
    def finished(self) -> Self:
        """The rows that have a next state."""
        is_whole = self.next_states != UNNAMED
        return self if is_whole.all() else self.take(is_whole)

    @cached_property
    def visits(self) -> np.ndarray:
        return self.total()

    @cached_property
    def shares(self) -> np.ndarray:
        """Today's policy `[S, A]`: how often each action was taken in each state. Zeros where none ever was."""
        return self.visits / self.visits.sum(-1, keepdims=True).clip(1)

    def moves(self) -> sparse.csr_array:
        """`[S, S]`: how often each state led to each."""
        return tally(self.finished.states, self.finished.next_states, (self.shape[0],) * 2)

    def total(self, values: np.ndarray | None = None) -> np.ndarray:
        """For each pair `[S, A]`, the sum of its rows' values, or their number."""
        return np.bincount(self.pairs, values, self.shape[0] * self.shape[1]).reshape(self.shape)

    def folds(self, count: int, repeats: int, rng: np.random.Generator) -> list[np.ndarray]:
        """Masks that deal whole units into `count` parts, several times over. Labels play no part in the deal."""
        by_state = np.append(self.visits.sum(-1), 0)
        content = self.rewards, self.visits.ravel()[self.pairs], by_state[self.states], by_state[self.next_states]
        order = canonical_order(*content)
        is_new = np.any([np.diff(column[order], prepend=np.nan) != 0 for column in content], 0)
        rank = np.empty(len(self))
        rank[order] = is_new.cumsum()
        has_units = self.units is not None and np.count_nonzero(np.bincount(self.units)) >= _FEWEST_UNITS
        units = self.units if has_units and self.units is not None else np.arange(len(self))
        place = canonical_order(np.bincount(units, rank), np.bincount(units, rank**2)).argsort()
        deals = [rng.permutation(len(place))[place][units] % count for _ in range(repeats)]
        return [deal == fold for deal in deals for fold in range(count)]
