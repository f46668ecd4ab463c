"""Matching the labels of a log to the states and actions of a prior."""

import re
import unicodedata
import warnings
from collections import defaultdict
from collections.abc import Hashable, Sequence

import numpy as np

from .endings import UNNAMED
from .mdp_spec import MDPSpec

END = "(end of episode)"  # where a terminating step leads if it names no terminal state of its own

_WHOLE = re.compile(r"(0|-?[1-9][0-9]*)(?:\.0+)?")


def spelling(label: Hashable) -> str:
    """The text by which labels are compared: 7, "7" and " 7.0" agree, while "007" is another label."""
    if type(label) is tuple:
        return f"({', '.join(map(_spelling_in_tuple, label))}{',' if len(label) == 1 else ''})"
    text = unicodedata.normalize("NFC", str(label)).strip()
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def _spelling_in_tuple(part: Hashable) -> str:
    text = spelling(part)
    return text if isinstance(part, tuple | float) or is_whole(text) else repr(text)


def is_whole(label: Hashable) -> bool:
    return bool(_WHOLE.fullmatch(spelling(label)))


def places(kind: str, labels: Sequence[Hashable], names: Sequence[Hashable] | None, size: int) -> list[int]:
    """The index of each label among a prior's `size` states or actions, which may have `names`."""
    index = defaultdict(list)
    for i, name in enumerate(names or range(size)):
        index[spelling(name)].append(i)
    found = [index[spelling(label)] for label in labels]
    for label, matches in zip(labels, found, strict=True):
        if len(matches) == 1:
            continue
        if names is None:
            why = f"has no {kind}_names, so it takes only the indices 0 to {size - 1}: give it {kind}_names"
        elif matches:
            why = f"names both {names[matches[0]]!r} and {names[matches[1]]!r}: rename one"
        else:
            why = f"names only {', '.join(map(repr, names[:8]))}" + (f" and {size - 8} more" if size > 8 else "")
        raise ValueError(f"the log holds {kind} {label!r}, but the prior {why}")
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
