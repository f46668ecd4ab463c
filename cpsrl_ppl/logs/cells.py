"""Reading a column's cells as labels, numbers or flags. Each distinct cell is looked at once."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..runtime.checks import first_true_index
from ..spec.labels import is_whole, spelling
from .table import Table

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0", ""), 0)
_NUMBER = r"[+-]?(?:(?:[1-9]\d{{0,2}}(?:[{0} ']\d{{3}})+|\d+)(?:[{1}]\d*)?|[{1}]\d+)(?:[eE][+-]?\d+)?"
_STYLES = {".": re.compile(_NUMBER.format(",", ".")), ",": re.compile(_NUMBER.format(".", ","))}


class Cells(NamedTuple):
    """Row i holds `texts[codes[i]]`. The last text is empty, and stands for missing values."""

    codes: np.ndarray
    texts: list[str]

    @classmethod
    def of(cls, column: pd.Series) -> "Cells":
        categorical = isinstance(column.dtype, pd.CategoricalDtype)
        codes, values = (column.array.codes, column.array.categories) if categorical else pd.factorize(column)
        return cls(codes, [*map(spelling, values.to_numpy()), ""])

    def map(self, values: Sequence[Any], dtype: Any) -> np.ndarray:
        """For each row, the value that goes with its text."""
        return np.array(values, dtype)[self.codes]

    def row_of(self, text: str) -> int:
        return int(self.map([each == text for each in self.texts], bool).argmax())


def labels(table: Table, roles: Sequence[str], exact: bool) -> tuple[tuple[Hashable, ...], list[np.ndarray]]:
    """The sorted labels that these columns share, and each column as indices into them, with -1 for blanks."""
    columns = {role: Cells.of(table.columns[role]) for role in roles}
    texts = {text for cells in columns.values() for text in cells.texts} - {""}
    names = sorted(map(int, texts)) if all(map(is_whole, texts)) else sorted(texts, key=_natural_order)
    index = {str(name): i for i, name in enumerate(names)} | {"": -1}
    if table.separator and not exact:
        _refuse_lookalikes(table, columns)
    return tuple(names), [cells.map([index[text] for text in cells.texts], np.int32) for cells in columns.values()]


def _natural_order(text: str) -> tuple[list[Any], str]:
    """Puts s2 before s10."""
    return [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", text))], text


def _refuse_lookalikes(table: Table, columns: dict[str, Cells]) -> None:
    seen: dict[str, tuple[str, str]] = {}
    for role, cells in columns.items():
        for text in cells.texts[:-1]:
            plain = unicodedata.normalize("NFKC", text).casefold().rstrip("\0")
            other_role, other = seen.setdefault(plain.removesuffix(".") or plain, (role, text))
            if other != text:
                raise table.error(
                    cells.row_of(text),
                    role,
                    f"{text!r} looks like {other!r} ({table.locate(columns[other_role].row_of(other))}). Spell them "
                    "alike or, if they do differ, pass exact_labels=True or --exact-labels",
                )


def flags(table: Table, role: str) -> np.ndarray:
    cells = Cells.of(table.columns[role])
    values = cells.map([_FLAGS.get(text.casefold(), -1) for text in cells.texts], np.int8)
    if bad := first_true_index(values < 0):
        raise table.error(bad[0], role, f"{cells.texts[cells.codes[bad]]!r} is not true or false, 1 or 0, yes or no")
    return values.view(bool)


def numbers(table: Table, role: str, decimal: str | None) -> np.ndarray:
    """The column as floats, with NaN for blanks."""
    if decimal not in (None, *_STYLES):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    column = table.columns[role]
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, copy=True, na_value=np.nan)
    codes, values = pd.factorize(column)
    texts = [unicodedata.normalize("NFKC", str(value)).strip().replace("−", "-") for value in values]
    cells = Cells(codes, [*texts, ""])
    readings = {mark: np.array([_number(text, mark) for text in cells.texts]) for mark in decimal or _STYLES}
    faults = {mark: np.isnan(reading) & (np.array(cells.texts, object) != "") for mark, reading in readings.items()}
    mark = min(faults, key=lambda mark: faults[mark].sum())
    if bad := first_true_index(faults[mark][codes]):
        text = cells.texts[codes[bad]]
        raise table.error(bad[0], role, f"{text!r} is not a number, such as -1234{mark}5")
    if len(readings) > 1 and not faults[","].any():
        for text, point, comma in zip(cells.texts, *readings.values(), strict=True):
            if point != comma and text and mark == "." and ("," in text or table.separator == ";"):
                raise table.error(
                    cells.row_of(text),
                    role,
                    f"{text!r} may mean {point:g} or {comma:g}: give the decimal mark, as decimal=',' or --decimal .",
                )
    return readings[mark][codes]


def _number(text: str, mark: str) -> float:
    if not _STYLES[mark].fullmatch(text):
        return np.nan
    return float(re.sub(rf"[^\d{mark}eE+-]", "", text).replace(mark, "."))
