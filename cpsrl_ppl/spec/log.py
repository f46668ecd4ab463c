"""Steps that come with labels and no MDP, as those of a file do."""

import itertools
import math
from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields, replace
from functools import cached_property, partial, reduce
from typing import Any, Self

import numpy as np
from scipy import sparse

from ..runtime.limits import require_memory
from ..runtime.parallel import at_once
from .edges import EdgeExperience, EdgeSupport
from .endings import mark_terminal
from .experience import Experience
from .labels import END, Lookup
from .mdp_spec import make_spec
from .statistics import Moments, RawRewards
from .steps import Steps

_BLOCK = 2**17  # rows whose moments are summed while they are in cache
_SPARE_STATES, _SPARE_ACTIONS = 2048, 64  # whole-number labels below these are always their own indices


@dataclass(frozen=True, eq=False, kw_only=True)
class Context:
    """Whose step each row is, and when and how it was taken. An array is None where the log does not say.

    No number here depends on the order of the source's rows.
    """

    units: np.ndarray | None = None  # 0..U-1: who is independent of whom
    episodes: np.ndarray | None = None  # 0..E-1: unbroken runs of one unit
    positions: np.ndarray | None = None  # how many rows of its episode come before this one
    times: np.ndarray | None = None  # the rank of the row's time among the log's distinct times
    first: np.ndarray | None = None  # play starts at this row. After missing rows it only resumes, so this is false
    probabilities: np.ndarray | None = None  # with which the action was chosen
    groups: np.ndarray | None = None  # indices into the log's `group_names`

    def context(self, rows: np.ndarray | slice = slice(None)) -> dict[str, Any]:
        """The arrays that are known, at these rows."""
        arrays = {each.name: getattr(self, each.name) for each in fields(Context)}
        return {name: array[rows] for name, array in arrays.items() if array is not None}


@dataclass(frozen=True, eq=False)
class Unfinished(Context):
    """Rows at which the log was cut off: their action and reward are known, but not their next state."""

    states: np.ndarray
    actions: np.ndarray
    rewards: np.ndarray

    def __len__(self) -> int:
        return len(self.states)

    def part(self, rows: np.ndarray) -> Self:
        return type(self)(self.states[rows], self.actions[rows], self.rewards[rows], **self.context(rows))

    def sorted(self) -> Self:
        return self.part(canonical_order(*self.context().values(), self.states, self.actions, self.rewards))


@dataclass(frozen=True, eq=False)
class Log(Context):
    steps: Steps  # indices into the names. Each terminating step leads to a terminal state
    state_names: tuple[Hashable, ...]
    action_names: tuple[Hashable, ...]
    terminal: np.ndarray  # [S]
    unfinished: Unfinished | None = None
    marks_endings: bool = False  # the log says of each step whether it ended its episode
    state_columns: tuple[str, ...] = ()  # the log's own names. With several, each state's label is a tuple
    state_bins: Mapping[str, np.ndarray] = field(default_factory=dict)  # the edges of the columns that are binned
    notes: tuple[str, ...] = ()  # what the reader did or assumed, in plain sentences
    group_names: tuple[Hashable, ...] | None = None

    @classmethod
    def of(
        cls, steps: Steps, state_names: tuple[Hashable, ...], action_names: tuple[Hashable, ...], **others: Any
    ) -> Self:
        """From steps with their `terminated` column. If some lead to no terminal state, the state `END` is added."""
        (states, actions, rewards, next_states, ends, _), S = steps, len(state_names)
        terminal = np.zeros(S, bool)
        if ends is not None and ends.any():
            goes_on, rests = np.zeros(S, bool), ends & (states == next_states) & (rewards == 0)
            goes_on[states[~rests]] = goes_on[next_states[~ends]] = True
            next_states, terminal = mark_terminal(next_states, ends, goes_on)
        names = (*state_names, END)[: len(terminal)]
        if "first" in others:  # resting in a terminal state starts nothing
            others["first"] = others["first"] & ~terminal[states]
        return cls(Steps(states, actions, rewards, next_states), names, action_names, terminal, **others)

    def __len__(self) -> int:
        return len(self.steps.states)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.state_names), len(self.action_names)

    @property
    def pairs(self) -> np.ndarray:
        return self.steps.pairs(self.shape[1])

    def part(self, rows: np.ndarray) -> Self:
        """These rows. Units and episodes keep their numbers, and `unfinished` stays whole."""
        return replace(self, steps=self.steps.take(rows), **self.context(rows))

    def of_all_rows(self, name: str) -> Any:
        """One array of the context, for the steps and then the unfinished rows."""
        own = getattr(self, name)
        return own if own is None or not self.unfinished else np.append(own, getattr(self.unfinished, name))

    def sorted(self) -> Self:
        """In an order that does not depend on the source's: by unit, episode and time, and then by content."""
        log = self.part(canonical_order(*self.context().values(), *self.steps[:4]))
        return replace(log, unfinished=self.unfinished.sorted()) if self.unfinished else log

    def state_index(self, label: Any) -> int | None:
        """Of the state that a user means by a label, by its text, or by a value in its bin."""
        return self._lookups[0](label)

    def action_index(self, label: Any) -> int | None:
        return self._lookups[1](label)

    @cached_property
    def _lookups(self) -> tuple[Lookup, Lookup]:
        return Lookup(self.state_names), Lookup(self.action_names)

    def numbered(self) -> Self:
        """With whole-number labels as their own indices, unless the gaps between them would dwarf the log."""
        states, state_names = _numbered(self.state_names, _SPARE_STATES)
        actions, action_names = _numbered(self.action_names, _SPARE_ACTIONS)
        if (state_names, action_names) == (self.state_names, self.action_names):
            return self
        terminal = np.isin(np.arange(len(state_names)), states[self.terminal])
        old = self.steps
        steps = Steps(states[old.states], actions[old.actions], old.rewards, states[old.next_states])
        if last := self.unfinished:
            last = replace(last, states=states[last.states], actions=actions[last.actions])
        return replace(
            self, steps=steps, state_names=state_names, action_names=action_names, terminal=terminal, unfinished=last
        )

    def without_groups(self) -> Self:
        last = replace(self.unfinished, groups=None) if self.unfinished else None
        return replace(self, groups=None, group_names=None, unfinished=last)

    def stacked(self) -> Self:
        """A log without groups, in which each state is a pair of a group and a state."""
        if self.groups is None or self.group_names is None:
            return self
        S, last = self.shape[0], self.unfinished
        if last and last.groups is not None:
            last = replace(last, states=last.states + np.int64(S) * last.groups)
        return replace(
            self,
            steps=self.steps.in_groups(self.groups, S),
            state_names=tuple(itertools.product(self.group_names, self.state_names)),
            terminal=np.tile(self.terminal, len(self.group_names)),
            unfinished=last,
            state_columns=("group", *(self.state_columns or ("state",))),
        ).without_groups()

    def experience(self, initial: np.ndarray | None = None) -> Experience:
        """With just the transitions that it holds as its support. A prior's own rules apply when it meets one."""
        whole = self.stacked()
        steps, shape = whole.steps, whole.shape
        require_memory(
            64.0 * math.prod(shape), "a log of {:,} states and {:,} actions".format(*shape), "use coarser labels"
        )
        pairs, size = np.empty(len(self), np.int32), max(_BLOCK, 4 * math.prod(shape))

        def moments_from(start: int) -> tuple[Moments, Moments]:
            block = steps.take(rows := slice(start, start + size))
            pairs[rows] = own = block.pairs(shape[1])
            return Moments.of(own, block.rewards, shape), Moments.of_logs(own, block.rewards, shape)

        starts = range(0, max(len(self), 1), size)
        (support, counts), *parts = at_once(self._edges, *(partial(moments_from, start) for start in starts))
        moments, log_moments = (reduce(Moments.merge, each) for each in zip(*parts, strict=True))
        space = make_spec(support, initial, None, self.terminal, self.state_names, self.action_names)
        raw = RawRewards.of(pairs, steps.rewards, steps.next_states)
        others = {"visits": moments.count.copy(), "rewards": moments, "log_rewards": log_moments, "raw_rewards": raw}
        if not self.group_names:
            return EdgeExperience.of_edges(counts, space=space, **others)
        G, size = len(self.group_names), math.prod(support.shape)
        require_memory(30.0 * G * size, f"a log of {G:,} groups", "use fewer groups, or coarser labels")
        space = replace(space, group_names=self.group_names).stacked(G)
        cells = whole.pairs * support.shape[-1] + support.slots(
            self.steps.states, self.steps.actions, self.steps.next_states
        )
        return Experience(np.bincount(cells, minlength=G * size).reshape(space.support.shape), space=space, **others)

    def _edges(self) -> tuple[EdgeSupport, np.ndarray]:
        """The transitions that occur, and how often each does."""
        S, A = self.shape
        edges = self.steps.states.astype(np.min_scalar_type(-S * A * S - 1))  # narrow keys sort faster
        for size, column in ((A, self.steps.actions), (S, self.steps.next_states)):
            edges *= size
            edges += column
        edges.sort()
        ends = np.flatnonzero(np.append(edges[1:] != edges[:-1], True)[: len(edges)])
        return EdgeSupport.of_edges(S, A, edges[ends]), np.diff(ends, prepend=-1)


def tally(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> sparse.csr_array:
    """How often each pair of indices occurs, as of states and their next states."""
    return sparse.csr_array((np.ones(len(rows)), (rows, columns)), shape)


def canonical_order(*columns: np.ndarray) -> np.ndarray:
    """The rows sorted by the first column, then by the second, and so on."""
    if len(columns[0]) and all(column.dtype.kind in "bi" and column.min() >= 0 for column in columns):
        sizes = [int(column.max()) + 1 for column in columns] + [len(columns[0])]
        if math.prod(sizes) < 2**62:  # then one number can stand for a row, and sorting those is many times faster
            return np.sort(np.ravel_multi_index((*columns, np.arange(sizes[-1])), sizes)) % sizes[-1]
    return np.lexsort(columns[::-1])


def _numbered(names: tuple[Any, ...], spare: int) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """New indices for sorted labels, and the labels with their gaps filled."""
    end = names[-1:] if names[-1] == END else ()
    ids = names[: len(names) - len(end)]
    if not isinstance(ids[0], int) or ids[0] < 0 or ids[-1] >= max(spare, 4 * len(ids)):
        return np.arange(len(names), dtype=np.int32), names
    return np.array([*ids, ids[-1] + 1][: len(names)], np.int32), (*range(ids[-1] + 1), *end)
