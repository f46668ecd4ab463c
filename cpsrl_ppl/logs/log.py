"""A log of steps, checked and indexed."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..core.checks import first, require_memory
from ..core.experience import Experience, Moments, Observations
from ..core.labels import END
from ..core.parallel import at_once
from ..core.space import make_space
from ..core.support import Support
from . import cells
from .table import Names, Source, read_table

_SPARE_STATES, _SPARE_ACTIONS = 2048, 64  # whole-number labels below these are always their own indices


@dataclass(frozen=True, eq=False)
class Log:
    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray
    next_states: np.ndarray
    state_names: tuple[Hashable, ...]
    action_names: tuple[Hashable, ...]
    terminal: np.ndarray  # [S]

    @classmethod
    def read(
        cls, source: Source, columns: Names | None = None, decimal: str | None = None, exact_labels: bool = False
    ) -> Self:
        table = read_table(source, {} if columns is None else columns)
        rewards, (state_names, (states, next_states)), (action_names, (actions,)) = at_once(
            lambda: cells.numbers(table, "reward", decimal),
            lambda: cells.labels(table, ("state", "next_state"), exact_labels),
            lambda: cells.labels(table, ("action",), exact_labels),
        )
        ends = cells.flags(table, "terminated") if "terminated" in table.columns else np.zeros(len(states), bool)
        blanks = {"state": states < 0, "action": actions < 0, "reward": np.isnan(rewards)}
        blanks["next_state"] = (next_states < 0) & ~ends
        empty = np.logical_and.reduce(list(blanks.values()))
        if empty.all():
            raise ValueError("the log has column names but no steps")
        if faults := [(bad[0], role) for role, blank in blanks.items() if (bad := first(blank & ~empty))]:
            row, role = min(faults, key=lambda fault: fault[0])
            held = ", ".join(repr(str(column.iloc[row])) for column in table.columns.values())
            raise table.error(row, role, f"the value is missing. Each row must be a step, and this one holds {held}")
        if bad := first((rewards > 1e150) | (rewards < -1e150)):
            raise table.error(bad[0], "reward", f"{rewards[bad]} is too large")
        if END in state_names:
            raise ValueError(f"the state label {END!r} is reserved: leave next_state blank, and set terminated")
        log = cls(states, actions, rewards, next_states, state_names, action_names, np.zeros(len(state_names), bool))
        return log.part(~empty)._ended(ends[~empty]) if empty.any() else log._ended(ends)

    def _ended(self, ends: np.ndarray) -> Self:
        """With every terminating step led to a terminal state: its own next state, unless play goes on from that."""
        if not ends.any():
            return self
        rows = np.flatnonzero(ends)
        targets, next_states = self.next_states[rows], self.next_states.copy()
        resting = rows[(self.states[rows] == targets) & (self.rewards[rows] == 0)]
        S = self.shape[0]
        ordinary = np.zeros(S + 1, bool)
        ordinary[np.delete(self.states, resting)] = ordinary[next_states[~ends]] = ordinary[-1] = True
        next_states[rows] = np.where(ordinary[targets], S, targets)
        names = (*self.state_names, END) if ordinary[targets].any() else self.state_names
        terminal = np.bincount(next_states[rows], minlength=len(names)) > 0
        return replace(self, next_states=next_states, state_names=names, terminal=terminal)

    def __len__(self) -> int:
        return len(self.states)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.state_names), len(self.action_names)

    @property
    def pairs(self) -> np.ndarray:
        pairs = self.states * np.int64(self.shape[1])
        pairs += self.actions
        return pairs

    def part(self, rows: np.ndarray) -> Self:
        columns: dict[str, Any] = {name: getattr(self, name)[rows] for name in _COLUMNS}
        return replace(self, **columns)

    def halves(self, seed: int) -> tuple[Self, Self]:
        """Each pair's steps, dealt at random into two logs. The first gets the odd one."""
        shuffled = np.random.default_rng(seed).permutation(len(self))
        order = shuffled[np.argsort(self.pairs[shuffled], kind="stable")]
        pairs = self.pairs[order]
        second = (np.arange(len(self)) - np.searchsorted(pairs, pairs)) % 2 == 1
        return self.part(order[~second]), self.part(order[second])

    def numbered(self) -> Self:
        """With whole-number labels as their own indices, unless the gaps between them would dwarf the log."""
        states, state_names = _numbered(self.state_names, _SPARE_STATES)
        actions, action_names = _numbered(self.action_names, _SPARE_ACTIONS)
        if (state_names, action_names) == (self.state_names, self.action_names):
            return self
        terminal = np.isin(np.arange(len(state_names)), states[self.terminal])
        steps = states[self.states], actions[self.actions], self.rewards, states[self.next_states]
        return type(self)(*steps, state_names, action_names, terminal)

    def experience(self) -> Experience:
        pairs = self.pairs

        def log_rewards() -> Moments:
            positive = np.flatnonzero(self.rewards > 0)
            logs = self.rewards[positive]
            return Moments.of(pairs[positive], np.log(logs, out=logs), self.shape)

        (support, tallies), *moments = at_once(
            lambda: self._tallies(pairs), lambda: Moments.of(pairs, self.rewards, self.shape), log_rewards
        )
        space = make_space(support, None, None, self.terminal, self.state_names, self.action_names)
        kept = Observations(pairs.astype(np.int32), self.rewards, np.int64(len(self)))
        return Experience(space, tallies, tallies.sum(-1), moments[0], moments[1], kept)

    def _tallies(self, pairs: np.ndarray) -> tuple[Support, np.ndarray]:
        S, A = self.shape
        edges = pairs.astype(np.min_scalar_type(-S * A * S - 1))  # narrow keys sort faster
        edges *= S
        edges += self.next_states
        edges, counts = np.unique(edges, return_counts=True)
        widest = np.unique(edges // S, return_counts=True)[1].max(initial=1)
        require_memory(13.0 * S * A * widest, f"a log of {S:,} states and {A:,} actions", "use coarser labels")
        support = Support.from_edges(S, A, np.unravel_index(edges, (S, A, S)))
        tallies = np.zeros(support.shape, np.int64)
        tallies[support.mask] = counts
        return support, tallies


_COLUMNS = ("states", "actions", "rewards", "next_states")


def _numbered(names: tuple[Any, ...], spare: int) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """New indices for sorted labels, and the labels with their gaps filled."""
    end = names[-1:] if names[-1] == END else ()
    ids = names[: len(names) - len(end)]
    if not isinstance(ids[0], int) or ids[0] < 0 or ids[-1] >= max(spare, 4 * len(ids)):
        return np.arange(len(names), dtype=np.int32), names
    return np.array([*ids, ids[-1] + 1][: len(names)], np.int32), (*range(ids[-1] + 1), *end)


def read_log(
    source: Source, columns: Names | None = None, *, decimal: str | None = None, exact_labels: bool = False
) -> Experience:
    """Read steps from a CSV or Parquet file, or a DataFrame.

    The columns are `state`, `action`, `reward`, `next_state` and, optionally, `terminated`. States and actions may
    be any labels: a prior's names decide their indices, and without names they must be the indices.

    Args:
        columns: the log's own names for some of those, such as `{"state": "obs"}`. None ignores `terminated`.
        decimal: `"."` or `","`, needed only where a reward such as 1,234 could be read either way.
        exact_labels: accept labels in a CSV file that differ only in letter case, width or a final full stop.
    """
    return Log.read(source, columns, decimal, exact_labels).numbered().experience()
