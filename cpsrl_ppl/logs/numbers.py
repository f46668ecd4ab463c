"""Reading cells as numbers, with a decimal point or a decimal comma."""

import re
import unicodedata
from collections.abc import Sequence
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from ..runtime.checks import first_true_index
from .cells import distinct
from .table import Table

_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][+-]?\d+)?"
STYLES = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}
_TRUTHS = {"true": 1.0, "false": 0.0}
_TO_PYTHON = {".": str.maketrans("", "", ", '"), ",": str.maketrans(",", ".", ". '")}


def numbers(table: Table, columns: Sequence[pd.Series], decimal: str | None) -> list[np.ndarray]:
    """The columns as floats, with NaN for blanks. They share one decimal mark, so any of them may show which it is."""
    written = {i: _Written(column, decimal) for i, column in enumerate(columns) if column.dtype.kind not in "biuf"}
    faults = {mark: sum(each.faults[mark].sum() for each in written.values()) for mark in decimal or STYLES}
    mark = min(faults, key=faults.__getitem__)
    for each in written.values():
        each.check(table, mark, either=not decimal and not any(faults.values()))
    return [
        written[i].values[mark][written[i].codes]
        if i in written
        else column.to_numpy(float, copy=True, na_value=np.nan)
        for i, column in enumerate(columns)
    ]


def number(text: str, mark: str) -> float:
    return float(text.translate(_TO_PYTHON[mark])) if STYLES[mark].fullmatch(text) else np.nan


class _Written:
    """A column that may hold text, as read with each possible decimal mark."""

    def __init__(self, column: pd.Series, decimal: str | None) -> None:
        self.column = column
        self.codes, cells = distinct(column)
        cells.append("")
        ready = np.array([_ready(cell) for cell in cells])
        self.texts = [_tidy(cell) if unread else "" for cell, unread in zip(cells, np.isnan(ready), strict=True)]
        is_text = np.array(self.texts, object) != ""
        self.values = {
            mark: np.where(is_text, [number(text, mark) for text in self.texts], ready) for mark in decimal or STYLES
        }
        self.faults = {mark: is_text & np.isnan(values) for mark, values in self.values.items()}

    def check(self, table: Table, mark: str, either: bool) -> None:
        if bad := first_true_index(self.faults[mark][self.codes]):
            text = self.texts[self.codes[bad]]
            raise table.error(bad[0], self.column, f"{text!r} is not a number, such as -1234{mark}5")
        if not either:
            return
        point, comma = self.values["."], self.values[","]
        for i in np.flatnonzero(abs(point - comma) > 0):
            if "," in self.texts[i] or table.separator == ";":
                raise table.error(
                    (self.codes == i).argmax(),
                    self.column,
                    f"{self.texts[i]!r} may mean {point[i]:g} or {comma[i]:g}: give the decimal mark, "
                    "as decimal=',' or --decimal .",
                )


def _ready(cell: object) -> float:
    """The value of a cell that needs no decimal mark, or NaN."""
    if isinstance(cell, str):
        return _TRUTHS.get(cell.lower(), np.nan)
    return float(cell) if isinstance(cell, Real | Decimal | np.bool_) else np.nan


def _tidy(cell: object) -> str:
    return unicodedata.normalize("NFKC", str(cell)).strip().replace("−", "-")
