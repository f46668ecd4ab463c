"""By what a policy is judged, if the user does not say."""

import math

import numpy as np
from scipy.sparse.csgraph import connected_components

from ..planning.planner import check_criterion
from ..runtime.checks import whole_number
from ..runtime.limits import require_memory
from ..spec.log import tally
from .rows import Rows
from .tabular import Criterion

_EPISODE_LENGTHS, _LONGEST = 10, 1000  # the default horizon is this many mean episode lengths, up to this many steps
_DEPARTURES, _PASSING_SHARE = 5, 0.25
_MOST_STAGED_STATES = 2e6


def criterion_for(horizon: int | None, discount: float | None, rows: Rows, terminal: np.ndarray) -> Criterion:
    check_criterion(horizon, discount)
    if discount is not None:
        return Criterion(None, float(discount))
    if horizon is None and (episodes := int(np.count_nonzero(terminal[rows.next_states]))):
        return _affordable(1 if episodes == len(rows) else _many_lengths(len(rows) / episodes), len(terminal))
    if horizon is not None:
        horizon = whole_number("horizon", horizon)
        require_memory(64.0 * horizon * len(terminal), "this horizon", "shorten it, or give a discount")
    return Criterion(horizon, None)


def criterion_without_endings(rows: Rows, episodes: np.ndarray | None) -> Criterion:
    """Average reward would ignore states that are left for good, as by customers who lapse and stay in the table.

    If much of the log lies in such states, this gives a horizon instead: the longest history, if that is known.
    """
    count, classes = connected_components(rows.moves(), connection="strong")
    source, target = classes[rows.states], classes[rows.next_states]
    leaves = source != target
    exits = tally(source[leaves], target[leaves], (count, count))
    passing = (exits.max(axis=1).toarray().ravel() >= _DEPARTURES)[source]
    if passing.mean() <= _PASSING_SHARE:
        return Criterion(None, None)
    if episodes is None:
        return _affordable(_many_lengths(passing.sum() / leaves.sum()), len(classes))
    return _affordable(min(int(np.bincount(episodes).max()), _LONGEST), len(classes))


def _affordable(horizon: int, states: int) -> Criterion:
    """A default horizon; or where so many stages would take minutes, the discount that looks as far ahead."""
    is_costly = horizon > _EPISODE_LENGTHS and horizon * states > _MOST_STAGED_STATES
    return Criterion(None, round(1 - 1 / horizon, 4)) if is_costly else Criterion(horizon, None)


def _many_lengths(mean: float) -> int:
    return min(math.ceil(_EPISODE_LENGTHS * mean), _LONGEST)
