"""What is known of an MDP before any learning: its states, actions, support and start. Users see it as `.space`."""

import itertools
from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from ..runtime.arrays import Array, array_module, is_traced, pytree, static
from ..runtime.checks import first_true_index
from .support import Support

SUM_TOLERANCE = 1e-5  # admits probabilities that were rounded to float32


@pytree
class MDPSpec:
    support: Support
    initial: Array  # [S]
    allowed: Array  # [S, A]
    terminal: Array  # [S]
    state_names: tuple[Hashable, ...] | None = static(default=None)
    action_names: tuple[Hashable, ...] | None = static(default=None)
    group_names: tuple[Hashable, ...] | None = static(default=None)
    # How many groups are stacked along the axis of states, as `groups.py` describes. The names and the start
    # distribution are then those of each group.
    groups: int | None = static(default=None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.allowed.shape

    @property
    def states(self) -> list[Hashable]:
        """The states' names, or their indices. With groups, each is a pair of a group and a state."""
        names = list(self.state_names or range(self.member_shape[0]))
        return names if self.groups is None else list(itertools.product(self.group_labels, names))

    def label(self, state: int) -> Hashable:
        """One of `states`, without listing them all."""
        group, own = divmod(state, self.member_shape[0])
        name = self.state_names[own] if self.state_names else own
        return name if self.groups is None else (self.group_labels[group], name)

    @property
    def group_labels(self) -> list[Hashable]:
        """The groups' names, or their indices."""
        return list(self.group_names or range(self.group_count))

    @property
    def group_count(self) -> int:
        return self.groups or 1

    @property
    def member_shape(self) -> tuple[int, int, int]:
        """`(S, A, K)` for one group."""
        S, A, K = self.support.shape
        return S // self.group_count, A, K

    @property
    def member(self) -> Self:
        """The space of one group."""
        if self.groups is None:
            return self
        S, mask = self.member_shape[0], self.support.mask
        # A prior's own space leaves out the transitions that it rules out, which may differ between groups.
        mask = mask[:S] if is_traced(mask) else mask.reshape(-1, *self.member_shape).any(0)
        known = {name: getattr(self, name)[:S] for name in ("initial", "allowed", "terminal")}
        return replace(self, support=Support(self.support.successors[:S], mask), groups=None, **known)

    def stacked(self, groups: int) -> Self:
        """The space of this many groups, which each have this one."""
        if self.group_names and len(self.group_names) != groups:
            raise ValueError(f"group_names holds {len(self.group_names)} names, but there are {groups} groups")
        offsets = len(self.initial) * np.arange(groups, dtype=np.int32)[:, None, None, None]
        support = Support(np.concatenate(self.support.successors + offsets), np.tile(self.support.mask, (groups, 1, 1)))
        known: Any = {
            name: np.concatenate([getattr(self, name)] * groups) for name in ("initial", "allowed", "terminal")
        }
        return replace(self, support=support, groups=groups, **known)

    @property
    def actions(self) -> list[Hashable]:
        """The actions' names, or their indices."""
        return list(self.action_names or range(self.shape[1]))

    @property
    def playable(self) -> Array:
        """The pairs `[S, A]` whose transitions and rewards matter."""
        return self.allowed & ~self.terminal[:, None]

    def nameless(self) -> Self:
        """A copy without names, for compiled code: new names would make it compile again."""
        support = replace(self.support, nodes=None)
        return replace(self, support=support, state_names=None, action_names=None, group_names=None)

    def describe(self, state: int, action: int | None = None, next_state: int | None = None) -> str:
        """Name a state, pair or transition for an error message."""
        names = self.state_names or range(self.member_shape[0])
        text = "" if self.groups is None else f"group {self.group_labels[state // len(names)]!r}, "
        text += f"state {names[state % len(names)]!r}"
        if action is not None:
            text += f", action {self.actions[action]!r}"
        if next_state is not None:
            text += f", next state {names[next_state % len(names)]!r}"
        return text


def make_spec(
    support: Support,
    initial: Any = None,
    allowed: Any = None,
    terminal: Any = None,
    state_names: Iterable[Hashable] | None = None,
    action_names: Iterable[Hashable] | None = None,
) -> MDPSpec:
    """Check and normalise the arguments of `MDP` that never depend on what is learnt."""
    S, A, _ = support.shape
    xp = array_module(initial, allowed, terminal)
    start = np.full(S, 1 / S) if initial is None else _distribution(xp.asarray(initial, float), S)
    ends = np.zeros(S, bool) if terminal is None else _flags("terminal", xp.asarray(terminal), (S,))
    mask = np.ones((S, A), bool) if allowed is None else _flags("allowed", xp.asarray(allowed), (S, A))
    space = MDPSpec(
        support,
        start,
        mask | (ends & ~mask.any(-1))[:, None],
        ends,
        checked_names("state_names", support.nodes if state_names is None else state_names, S),
        checked_names("action_names", action_names, A),
    )
    if xp is np and (stuck := first_true_index(~space.allowed.any(-1))):
        raise ValueError(f"{space.describe(*stuck)} has no allowed action: allow one, or mark it terminal")
    return space


def _distribution(start: Array, size: int) -> Array:
    if start.shape != (size,):
        raise ValueError(f"initial must have shape {[size]}, not {list(start.shape)}")
    if not is_traced(start) and not ((start >= 0).all() and abs(start.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(f"initial must be non-negative and sum to 1, but its sum is {start.sum():.6g}")
    return start / start.sum()


def _flags(name: str, array: Array, shape: tuple[int, ...]) -> Array:
    if array.shape != shape or not (is_traced(array) or np.isin(array, (0, 1)).all()):
        raise ValueError(f"{name} must be a mask of True and False with shape {list(shape)}")
    return array.astype(bool)


def checked_names(name: str, labels: Iterable[Hashable] | None, count: int) -> tuple[Hashable, ...] | None:
    if labels is None:
        return None
    if isinstance(labels, set | frozenset):
        raise TypeError(f"{name} must be a list, and not a set, which has no order")
    names = tuple(map(_builtin, labels))
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{name} must hold {count} different names, not {len(set(names))} of {len(names)}")
    return names


def _builtin(label: Any) -> Hashable:
    """The label with Python's own numbers and text in place of NumPy's, inside plain tuples too."""
    if type(label) is tuple:
        return tuple(map(_builtin, label))
    return label.item() if isinstance(label, np.generic) else label
