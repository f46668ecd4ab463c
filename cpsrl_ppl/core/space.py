"""What is known of an MDP before any learning: its states, actions, support and start."""

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from .checks import first
from .runtime import Array, is_traced, pytree, static
from .support import Support

SUM_TOLERANCE = 1e-5  # admits probabilities that were rounded to float32


@pytree
class Space:
    support: Support
    initial: Array  # [S]
    allowed: Array  # [S, A]
    terminal: Array  # [S]
    state_names: tuple[Hashable, ...] | None = static(default=None)
    action_names: tuple[Hashable, ...] | None = static(default=None)

    @property
    def shape(self) -> tuple[int, int]:
        return self.allowed.shape

    @property
    def states(self) -> list[Hashable]:
        """The states' names, or their indices."""
        return list(self.state_names or range(self.shape[0]))

    @property
    def actions(self) -> list[Hashable]:
        """The actions' names, or their indices."""
        return list(self.action_names or range(self.shape[1]))

    @property
    def playable(self) -> Array:
        """The pairs `[S, A]` whose transitions and rewards matter."""
        return self.allowed & ~self.terminal[:, None]

    def nameless(self) -> Self:
        """Without names, which would make the same computation compile again."""
        return replace(self, support=replace(self.support, nodes=None), state_names=None, action_names=None)

    def describe(self, state: int, action: int | None = None, next_state: int | None = None) -> str:
        """Name a state, pair or transition for an error message."""
        text = f"state {self.states[state]!r}"
        if action is not None:
            text += f", action {self.actions[action]!r}"
        if next_state is not None:
            text += f", next state {self.states[next_state]!r}"
        return text


def make_space(
    support: Support,
    initial: Any = None,
    allowed: Any = None,
    terminal: Any = None,
    state_names: Iterable[Hashable] | None = None,
    action_names: Iterable[Hashable] | None = None,
) -> Space:
    """Check and normalise the arguments of `MDP` that never depend on what is learnt."""
    S, A, _ = support.shape
    for name, value in {"initial": initial, "allowed": allowed, "terminal": terminal}.items():
        if is_traced(value):
            raise ValueError(f"{name} is known to the agents, so it cannot depend on a sampled value")
    start = np.full(S, 1 / S) if initial is None else _shaped("initial", np.asarray(initial, float), (S,))
    if not ((start >= 0).all() and abs(start.sum() - 1) <= SUM_TOLERANCE):
        raise ValueError(f"initial must be non-negative and sum to 1, but its sum is {start.sum():.6g}")
    ends = np.zeros(S, bool) if terminal is None else _flags("terminal", terminal, (S,))
    mask = np.ones((S, A), bool) if allowed is None else _flags("allowed", allowed, (S, A))
    space = Space(
        support,
        start / start.sum(),
        mask | (ends & ~mask.any(-1))[:, None],
        ends,
        _names("state_names", support.nodes if state_names is None else state_names, S),
        _names("action_names", action_names, A),
    )
    if stuck := first(~space.allowed.any(-1)):
        raise ValueError(f"{space.describe(*stuck)} has no allowed action: allow one, or mark it terminal")
    return space


def _shaped(name: str, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {list(shape)}, not {list(array.shape)}")
    return array


def _flags(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(value)
    if array.shape != shape or not np.isin(array, (0, 1)).all():
        raise ValueError(f"{name} must be a mask of True and False with shape {list(shape)}")
    return array.astype(bool)


def _names(name: str, labels: Iterable[Hashable] | None, count: int) -> tuple[Hashable, ...] | None:
    if labels is None:
        return None
    names = tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
    if len(names) != count or len(set(names)) != count:
        raise ValueError(f"{name} must hold {count} different names, not {len(set(names))} of {len(names)}")
    return names
