"""Grouping measurements into bins, and noticing those that need it."""

import math
from collections.abc import Hashable, Mapping, Sequence
from decimal import Decimal
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from ..runtime.checks import first_true_index
from ..spec.labels import bin_labels, spelling
from .cells import OR_EXACT, Coded
from .columns import matches
from .numbers import STYLES
from .table import Table

type Bins = Mapping[Any, int | Sequence[float] | np.ndarray]

_FEW_LABELS = 50  # below this many, labels that never repeat may just be a short log
_SMALL_RANGE = 2048  # whole numbers this close together are taken for indices
_SMALLEST_ID = 2**32  # larger whole numbers are taken for ids and not for measurements


def by_column(table: Table, bins: Bins) -> dict[Hashable, Any]:
    """The same, under the names of the table's state and action columns. A role's name stands for its one column."""
    columns = [*table.columns.get("state", []), table["action"]]
    names, found = [column.name for column in columns], {}
    for key, value in bins.items():
        if hits := matches(names, key):
            found[names[hits[0]]] = value
        elif key in ("state", "action") and len(table.columns.get(key, [])) == 1:
            found[table[key].name] = value
        else:
            raise ValueError(
                f"bins names {key!r}, but the columns of the state and the action are {', '.join(map(repr, names))}"
            )
    return found


def binned(table: Table, columns: Sequence[pd.Series], values: list[np.ndarray], bins: Any) -> tuple[Coded, np.ndarray]:
    """The bins that occur in these columns of numbers, and the edges of all bins."""
    edges = _edges(columns[0].name, values, bins)
    indices = []
    for column, each in zip(columns, values, strict=True):
        # A float32's 0.7 is below the float64 0.7, but belongs in the bin that starts there.
        own = edges.astype(np.float32) if column.dtype == np.float32 else edges
        if bad := first_true_index((each < own[0]) | (each > own[-1]) | np.isinf(each)):
            raise table.error(
                bad[0],
                column,
                f"{spelling(each[bad])} lies outside the bins, which run from {spelling(edges[0])} to "
                f"{spelling(edges[-1])}: widen them. The outer edges may be -inf and inf",
            )
        indices.append(np.where(np.isnan(each), -1, np.searchsorted(own[1:-1], each, "right")))
    used = np.setdiff1d(np.concatenate(indices), -1)
    index = np.full(len(edges), -1, np.int32)
    index[used] = np.arange(len(used))
    labels = bin_labels(edges)
    return Coded(tuple(labels[i] for i in used), [index[each] for each in indices]), edges


def _edges(name: Hashable, values: list[np.ndarray], bins: Any) -> np.ndarray:
    if isinstance(bins, Integral) and not isinstance(bins, bool) and int(bins) >= 1:
        finite = [each[np.isfinite(each)] for each in values]
        if not len(finite[0]):
            raise ValueError(f"column {name!r} has no numbers to put in bins")
        every = np.concatenate(finite)
        low, high, margin = every.min(), every.max(), np.ptp(every) / 100
        inner = _quantiles(finite[0], int(bins))
        return np.array([_roundest(low - margin, low), *inner, -_roundest(-high - margin, -high)])
    edges = np.asarray(bins)
    if edges.ndim != 1 or len(edges) < 2 or edges.dtype.kind not in "iuf" or not (edges[1:] > edges[:-1]).all():
        raise ValueError(f"the bins of {name!r} must be a count, or a list of increasing edges, not {bins!r:.200}")
    if edges.dtype.kind == "f":  # NumPy's arange and linspace give 0.30000000000000004 for 0.3
        return np.array([edge if edge == np.round(edge) else float(f"{edge:.15g}") for edge in edges.tolist()])
    return edges.astype(float)


def _quantiles(values: np.ndarray, count: int) -> list[float]:
    """Inner edges that fill the bins as equally as ties allow."""
    distinct, sizes = np.unique(values, return_counts=True)
    if len(distinct) <= count:
        cuts = np.arange(len(distinct) - 1)
    else:
        below, wanted = sizes.cumsum()[:-1], np.arange(1, count) * len(values) / count
        cuts = np.unique(np.interp(wanted, below, np.arange(len(below))).round().astype(int))
    return [_roundest(distinct[cut], distinct[cut + 1]) for cut in cuts]


def _roundest(low: float, high: float) -> float:
    """The number with the fewest digits that is above `low` and not above `high`."""
    exact = Decimal(str(high))
    for power in range(max(exact.adjusted(), Decimal(low).adjusted()) + 1, exact.adjusted() - 18, -1):
        if (edge := float(Decimal(math.floor(exact.scaleb(-power))).scaleb(power))) > low:
            return edge
    return high


def refuse_measurements(column: pd.Series, coded: Coded) -> None:
    """Numbers that hardly ever repeat teach nothing as labels, unless they are indices or ids."""
    names, codes = coded.names, coded.columns[0]
    if len(names) < max(_FEW_LABELS, len(codes) / 2):
        return
    if isinstance(low := names[0], int) and isinstance(high := names[-1], int):
        if high - low < max(_SMALL_RANGE, 4 * len(names)) or max(-low, high) >= _SMALLEST_ID:
            return
    elif not all(any(style.fullmatch(str(name)) for style in STYLES.values()) for name in names):
        return
    if (count := np.count_nonzero(np.bincount(codes + 1)[1:])) >= max(_FEW_LABELS, len(codes) / 2):
        raise ValueError(
            f"column {column.name!r} holds {count:,} different numbers in {len(codes):,} rows, so it looks like a "
            f"measurement and not a label. Group it, as bins={{{column.name!r}: 10}} or --bins {column.name}=10, or "
            f"by edges of your own. If each number is a label, {OR_EXACT}"
        )
