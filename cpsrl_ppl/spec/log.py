"""Steps that come with labels and no MDP, as those of a file do."""

from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from ..runtime.limits import require_memory
from ..runtime.parallel import at_once
from ..runtime.streams import Stream
from .endings import mark_terminal
from .experience import Experience
from .labels import END
from .mdp_spec import make_spec
from .statistics import Moments, RawRewards
from .steps import Steps
from .support import Support

_SPARE_STATES, _SPARE_ACTIONS = 2048, 64  # whole-number labels below these are always their own indices


@dataclass(frozen=True, eq=False)
class Log:
    steps: Steps  # indices into the names. Each terminating step leads to a terminal state
    state_names: tuple[Hashable, ...]
    action_names: tuple[Hashable, ...]
    terminal: np.ndarray  # [S]

    @classmethod
    def of(cls, steps: Steps, state_names: tuple[Hashable, ...], action_names: tuple[Hashable, ...]) -> Self:
        """From steps with their `terminated` column. If some lead to no terminal state, the state `END` is added."""
        (states, actions, rewards, next_states, ends, _), S = steps, len(state_names)
        terminal = np.zeros(S, bool)
        if ends is not None and ends.any():
            goes_on, rests = np.zeros(S, bool), ends & (states == next_states) & (rewards == 0)
            goes_on[states[~rests]] = goes_on[next_states[~ends]] = True
            next_states, terminal = mark_terminal(next_states, ends, goes_on)
        names = (*state_names, END)[: len(terminal)]
        return cls(Steps(states, actions, rewards, next_states), names, action_names, terminal)

    def __len__(self) -> int:
        return len(self.steps.states)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.state_names), len(self.action_names)

    @property
    def pairs(self) -> np.ndarray:
        return self.steps.pairs(self.shape[1])

    def part(self, rows: np.ndarray) -> Self:
        return replace(self, steps=self.steps.take(rows))

    def halves(self, seed: int) -> tuple[Self, Self]:
        """Each pair's steps, dealt at random into two logs. The first gets the odd one."""
        shuffled = Stream.HOLDOUT.generator(seed).permutation(len(self))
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
        old = self.steps
        steps = Steps(states[old.states], actions[old.actions], old.rewards, states[old.next_states])
        return type(self)(steps, state_names, action_names, terminal)

    def experience(self) -> Experience:
        """With just the transitions that it holds as its support. A prior's own rules apply when it meets one."""
        pairs, rewards, shape = self.pairs, self.steps.rewards, self.shape
        (support, counts), moments, log_moments = at_once(
            lambda: self._counts(pairs),
            lambda: Moments.of(pairs, rewards, shape),
            lambda: Moments.of_logs(pairs, rewards, shape),
        )
        space = make_spec(support, None, None, self.terminal, self.state_names, self.action_names)
        return Experience(
            counts, counts.sum(-1), moments, log_moments, RawRewards.of(pairs, rewards, self.steps.next_states), space
        )

    def _counts(self, pairs: np.ndarray) -> tuple[Support, np.ndarray]:
        S, A = self.shape
        edges = pairs.astype(np.min_scalar_type(-S * A * S - 1))  # narrow keys sort faster
        edges *= S
        edges += self.steps.next_states
        edges, counts = np.unique(edges, return_counts=True)
        widest = np.unique(edges // S, return_counts=True)[1].max(initial=1)
        require_memory(13.0 * S * A * widest, f"a log of {S:,} states and {A:,} actions", "use coarser labels")
        support = Support.from_edges(S, A, np.unravel_index(edges, (S, A, S)))
        transition_counts = np.zeros(support.shape, np.int64)
        transition_counts[support.mask] = counts
        return support, transition_counts


def _numbered(names: tuple[Any, ...], spare: int) -> tuple[np.ndarray, tuple[Hashable, ...]]:
    """New indices for sorted labels, and the labels with their gaps filled."""
    end = names[-1:] if names[-1] == END else ()
    ids = names[: len(names) - len(end)]
    if not isinstance(ids[0], int) or ids[0] < 0 or ids[-1] >= max(spare, 4 * len(ids)):
        return np.arange(len(names), dtype=np.int32), names
    return np.array([*ids, ids[-1] + 1][: len(names)], np.int32), (*range(ids[-1] + 1), *end)
