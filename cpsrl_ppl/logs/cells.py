"""Reading a column's cells as labels or flags. Each distinct cell is looked at once."""

import re
import unicodedata
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..runtime.checks import first_true_index
from ..runtime.parallel import on_cores
from ..spec.labels import WHOLE, spelling
from .table import Table

_FLAGS = dict.fromkeys(("true", "t", "yes", "y", "1"), 1) | dict.fromkeys(("false", "f", "no", "n", "0", ""), 0)
_ROUNDED = re.compile(r"-?\d(?:[.,]\d+)?[eE]\+1[5-9]|-?\d{16}\.0")
_SAMPLE = 2**18  # rows, which most often hold every label
OR_EXACT = "pass exact_labels=True or --exact-labels"


class Coded(NamedTuple):
    """Columns that share their labels."""

    names: tuple[Hashable, ...]  # sorted
    columns: list[np.ndarray]  # indices into the names, with -1 for a blank


def distinct(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """The values that occur, and each row's index into them, with -1 for a missing one."""
    if isinstance(column.dtype, pd.CategoricalDtype):
        codes, values = column.array.codes, column.array.categories
        occurs = np.zeros(len(values) + 1, bool)
        for rows in (slice(_SAMPLE), slice(_SAMPLE, None)):
            if not occurs[:-1].all():
                occurs[codes[rows]] = True
        if not occurs[:-1].all():
            codes = np.append(occurs[:-1].cumsum() - 1, -1).astype(codes.dtype)[codes]
            values = values[occurs[:-1]]
    else:
        try:
            codes, values = pd.factorize(column)
        except (TypeError, NotImplementedError):  # lists, which is how Parquet and JSON hold tuples
            codes, values = pd.factorize(pd.Series([_hashable(cell) for cell in column], dtype=object))
        # True and 1 were counted as one value, under whichever came first.
        if values.dtype == object and bool in set(map(type, values)) and {int, float} & set(map(type, column)):
            values = pd.Index([int(value) if type(value) is bool else value for value in values], object)
    # A float32 stays one, so that its 0.1 is not spelt 0.10000000149.
    return codes, list(values.to_numpy()) if values.dtype.kind == "f" else values.tolist()


def _hashable(cell: Any) -> Hashable:
    if isinstance(cell, dict):
        return tuple(_hashable(cell[key]) for key in sorted(cell))
    return tuple(map(_hashable, cell)) if isinstance(cell, list | tuple | np.ndarray) else cell


class Cells(NamedTuple):
    """Row i holds `texts[codes[i]]`. The last text is empty, and stands for missing values."""

    codes: np.ndarray
    texts: list[str]
    values: list[Any]  # the cells from which the texts come

    @classmethod
    def of(cls, *columns: pd.Series) -> list["Cells"]:
        """Values that are equal, as True and 1 are, get the same text in all these columns."""
        parts = [distinct(column) for column in columns]
        spelt: dict[Any, str] = {}
        for _, values in parts:
            for value in values:
                text = spelling(value)
                other = spelt.setdefault(value, text)
                if (len(text), text) < (len(other), other):
                    spelt[value] = text
        return [cls(codes, [*(spelt[value] for value in values), ""], values) for codes, values in parts]

    def map(self, values: Sequence[Any], dtype: Any) -> np.ndarray:
        """For each row, the value that goes with its text."""
        table, result = np.array(values, dtype), np.empty(len(self.codes), dtype)
        for start in range(0, len(result), _SAMPLE):  # in blocks, as NumPy first widens the codes
            table.take(self.codes[start : start + _SAMPLE], out=result[start : start + _SAMPLE], mode="wrap")
        return result

    def row_of(self, text: str) -> int:
        return int(self.map([each == text for each in self.texts], bool).argmax())


def labels(table: Table, columns: Sequence[pd.Series], exact: bool, natural: bool = True) -> Coded:
    """With `natural`, texts sort as people would sort them, which is slow for a million ids."""
    cells = Cells.of(*columns)
    texts = {text for each in cells for text in each.texts} - {""}
    key = _natural_order if natural else None
    names = sorted(map(int, texts)) if all(map(WHOLE.fullmatch, texts)) else sorted(texts, key=key)
    if not exact:
        for column, each in zip(columns, cells, strict=True):
            _refuse_rounded_ids(table, column, each)
        if table.typed:
            _refuse_lookalikes(table, columns, cells)
    index = {str(name): i for i, name in enumerate(names)} | {"": -1}
    return Coded(tuple(names), on_cores(lambda each: each.map([index[text] for text in each.texts], np.int32), cells))


def _natural_order(text: str) -> tuple[float, list[Any], str]:
    """Puts -0.5 before 0.25, and s2 before s10."""
    value = float(text) if re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text) else np.inf
    return value, [int(part) if i % 2 else part for i, part in enumerate(re.split(r"([0-9]+)", text))], text


def _refuse_rounded_ids(table: Table, column: pd.Series, cells: Cells) -> None:
    for value, text in zip(cells.values, cells.texts, strict=False):
        if _ROUNDED.fullmatch(str(value).strip()) and abs(float(text.replace(",", "."))) >= 2**53:
            raise table.error(
                cells.row_of(text),
                column,
                f"{value} looks like a long id that lost digits as a float. Keep such ids as text, or as integers "
                f"(Int64, in pandas, allows blanks). If it is right as it is, {OR_EXACT}",
            )


def _refuse_lookalikes(table: Table, columns: Sequence[pd.Series], cells: list[Cells]) -> None:
    seen: dict[str, tuple[Cells, str]] = {}
    for column, each in zip(columns, cells, strict=True):
        for text in each.texts[:-1]:
            plain = unicodedata.normalize("NFKC", text).casefold().rstrip("\0")
            other_cells, other = seen.setdefault(plain.removesuffix(".") or plain, (each, text))
            if other != text:
                raise table.error(
                    each.row_of(text),
                    column,
                    f"{text!r} looks like {other!r} ({table.locate(other_cells.row_of(other))}). Spell them "
                    f"alike or, if they do differ, {OR_EXACT}",
                )


def flags(table: Table, column: pd.Series) -> np.ndarray:
    (cells,) = Cells.of(column)
    values = cells.map([_FLAGS.get(text.casefold(), -1) for text in cells.texts], np.int8)
    if bad := first_true_index(values < 0):
        raise table.error(bad[0], column, f"{cells.texts[cells.codes[bad]]!r} is not true or false, 1 or 0, yes or no")
    return values.view(bool)
