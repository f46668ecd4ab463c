"""Labels: when two are the same, which one a user means, and how a log's are matched to a prior's."""

import ast
import contextlib
import datetime
import math
import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from ..runtime.imports import is_instance
from .endings import UNNAMED
from .mdp_spec import SUM_TOLERANCE, MDPSpec

END = "(end of episode)"  # where a terminating step leads if it names no terminal state of its own
ONLY_STATE = "(all)"  # of a log that has no states

WHOLE = re.compile(r"(?:-?(0)|(-?[1-9][0-9]*))(?:\.0+)?")
_NUMBER = r"-?(?:[0-9]+(?:\.[0-9]+)?(?:e[+-][0-9]+)?|inf)"
_BIN = re.compile(rf"\[({_NUMBER}), ({_NUMBER})([)\]])")
_UNQUOTED = re.compile(rf"{_NUMBER}|True|False|None|\(.*\)")


def spelling(label: Any) -> str:
    """The text by which labels are compared: 7, "7" and " 7.0" agree, while "007" is another label."""
    if type(label) is int:
        return str(label)
    if isinstance(label, str):
        text = unicodedata.normalize("NFC", label).strip()
        if whole := WHOLE.fullmatch(text):
            return whole[1] or whole[2]
        parts = _as_tuple(text)
        return spelling(parts) if parts and repr(parts) == text else text
    if type(label) is tuple:
        texts = (text if _UNQUOTED.fullmatch(text) else repr(text) for text in map(spelling, label))
        return f"({', '.join(texts)}{',' if len(label) == 1 else ''})"
    if isinstance(label, float | np.floating | Decimal) and math.isfinite(label) and label == int(label):
        return str(int(label))
    if isinstance(label, datetime.date | np.datetime64):
        import pandas as pd

        return str(pd.Timestamp(label)).removesuffix(" 00:00:00")
    if is_instance(label, "pandas", "Interval"):
        ends = f"{spelling(label.left)}, {spelling(label.right)}"
        return f"{'[' if label.closed_left else '('}{ends}{']' if label.closed_right else ')'}"
    return spelling(str(label))


def _as_tuple(text: str) -> tuple[Any, ...] | None:
    """The tuple that this text writes in Python, if any."""
    if text.startswith("("):
        with contextlib.suppress(ValueError, SyntaxError, TypeError):
            return parts if isinstance(parts := ast.literal_eval(text), tuple) else None
    return None


def bin_labels(edges: np.ndarray) -> list[str]:
    """Such as "[0, 5)" and "[5, 10]". They hold their edges exactly, so `Lookup` can place a value by them alone."""
    texts = [spelling(edge) for edge in edges.tolist()]
    closing = [")"] * (len(edges) - 2) + ["]" if np.isfinite(edges[-1]) else ")"]
    return [f"[{low}, {high}{end}" for low, high, end in zip(texts[:-1], texts[1:], closing, strict=True)]


class Lookup:
    """Finds the name that a user means by a label, by its text as typed or printed, or by a value in its bin."""

    def __init__(self, names: Sequence[Hashable]) -> None:
        self._index = {spelling(name): i for i, name in enumerate(names)}
        rows = [name if type(name) is tuple else (name,) for name in names if name != END]
        self._bins = [  # of each column
            [match for part in set(column) if isinstance(part, str) and (match := _BIN.fullmatch(part))]
            for column in zip(*rows, strict=False)
        ]

    def __call__(self, label: Any) -> int | None:
        label = tuple(label) if isinstance(label, list) else label
        if (found := self._index.get(spelling(label))) is not None:
            return found
        if isinstance(label, str) and label.startswith("'"):  # as our CSV files guard a label against spreadsheets
            return self(label[1:])
        if len(self._bins) == 1:
            return self._index.get(self._binned(label, 0))
        if isinstance(label, str):  # split at the commas that lie outside a bin's label
            label = _as_tuple(label.strip()) or re.findall(r"\s*\[[^\])]*[\])]|[^,]+", label)
        if not isinstance(label, tuple | list) or len(label) != len(self._bins):
            return None
        return self._index.get(spelling(tuple(self._binned(part, i) for i, part in enumerate(label))))

    def _binned(self, part: Any, column: int) -> str:
        text = spelling(part)
        if re.fullmatch(_NUMBER, text):
            for match in self._bins[column]:
                low, value, high = float(match[1]), float(text), float(match[2])
                if low <= value < high or (value == high and match[3] == "]"):
                    return match[0]
        return text


def start_distribution(initial: Any, state_names: Sequence[Hashable]) -> np.ndarray:
    """`[S]`, from a state's label, a mapping or Series from labels to weights, or an array of probabilities."""
    start, own = np.zeros(len(state_names)), [name for name in state_names if name != END]
    is_labelled = isinstance(initial, Mapping) or is_instance(initial, "pandas", "Series")
    if isinstance(initial, list) or (hasattr(initial, "ndim") and initial.ndim and not is_labelled):
        given = _weights(initial)
        if given.shape not in ((len(own),), start.shape) or abs(given.sum() - 1) > SUM_TOLERANCE:
            raise ValueError(
                f"initial, as an array, must hold a probability for each of the {len(own)} states ({some_of(own)}) "
                "and sum to 1. To name states instead, give a mapping from each label to its weight"
            )
        start[: len(given)] = given
        return start / start.sum()
    labels, weights = [initial], np.ones(1)
    if is_labelled:
        labels, weights = list(initial.keys()), _weights([weight for _, weight in initial.items()])
    find = Lookup(own)
    for label, weight in zip(labels, weights, strict=True):
        if (state := find(label)) is not None:
            start[state] += weight
        elif weight:
            raise ValueError(f"initial names {label!r}, which is not among the states: {some_of(own)}")
    return start / start.sum()


def _weights(values: Any) -> np.ndarray:
    with contextlib.suppress(ValueError, TypeError):
        weights = np.asarray(values, float)
        if weights.ndim == 1 and (weights >= 0).all() and 0 < weights.sum() < np.inf:
            return weights
    raise ValueError(f"the weights in initial must be finite numbers, none negative and not all 0: {values!r:.200}")


def some_of(names: Sequence[Hashable], most: int = 8, text: Callable[[Any], str] = repr) -> str:
    return ", ".join(map(text, names[:most])) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def places(
    kind: str, labels: Sequence[Hashable], names: Sequence[Hashable] | None, size: int, source: str = "the log"
) -> list[int]:
    """The index of each label among a prior's `size` states, actions or groups, which may have `names`."""
    index = defaultdict(list)
    for i, name in enumerate(names or range(size)):
        index[spelling(name)].append(i)
    if size == 1:
        index[ONLY_STATE] = [0]
    found = [index[spelling(label)] for label in labels]
    for label, matches in zip(labels, found, strict=True):
        if len(matches) == 1:
            continue
        if names is None:
            why = f"has no {kind}_names, so it takes only the indices 0 to {size - 1}: give it {kind}_names"
        elif matches:
            why = f"names both {names[matches[0]]!r} and {names[matches[1]]!r}: rename one"
        else:
            why = f"names only {some_of(names)}"
        raise ValueError(f"{source} holds {kind} {label!r}, but the prior {why}")
    return [matches[0] for matches in found]


def align(
    own: MDPSpec, other: MDPSpec, used_states: np.ndarray, used_actions: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The index in `other` of each state and action of `own`: `UNNAMED` for `END`, and for labels that are not used."""
    if own.state_names is None and own.shape != other.shape:
        raise ValueError(
            "the experience has {} states and {} actions, but the prior has {} and {}".format(*own.shape, *other.shape)
        )
    states = _axis("state", own.state_names, other.state_names, used_states, own.shape[0], other.shape[0])
    actions = _axis("action", own.action_names, other.action_names, used_actions, own.shape[1], other.shape[1])
    for state in states[np.intersect1d(used_states, np.flatnonzero(own.terminal & (states >= 0)))]:
        if not other.terminal[state] and (other.support.successors[state][other.support.mask[state]] != state).any():
            warnings.warn(
                f"episodes end at {other.describe(state)}, but the prior goes on from there: "
                "mark it with cp.MDP(..., terminal=mask)",
                stacklevel=2,
            )
    return states, actions


def _axis(
    kind: str,
    labels: Sequence[Hashable] | None,
    names: Sequence[Hashable] | None,
    used: np.ndarray,
    own: int,
    size: int,
) -> np.ndarray:
    if labels == names and own == size:
        return np.arange(own)
    index = np.full(own, UNNAMED)
    wanted = [int(i) for i in np.unique(used) if labels is None or labels[i] != END]
    index[wanted] = places(kind, [labels[i] if labels else i for i in wanted], names if labels else None, size)
    return index
