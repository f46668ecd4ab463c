"""A log's columns, by role, with a way to name any cell in an error message."""

import os
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, Self

import numpy as np
import pandas as pd


class ArrowTable(Protocol):
    """A table of Polars, PyArrow or any other library that can hand over its data as Arrow."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


type Source = str | os.PathLike[str] | pd.DataFrame | ArrowTable
type Names = Mapping[str, Hashable | Sequence[Hashable] | None]


@dataclass(frozen=True)
class Table:
    columns: dict[str, list[pd.Series]]  # by role, under the source's own names
    unused: list[str]  # the names of the other columns
    locate: Callable[[int], str]  # names a row, as in "log.csv, line 7"
    typed: bool = False  # in a format that people type, so that a label may be misspelt
    separator: str | None = None  # of a text file

    @classmethod
    def of(
        cls,
        frame: pd.DataFrame,
        header: Sequence[Hashable],
        found: dict[str, list[int]],
        locate: Callable[[int], str],
    ) -> Self:
        names = [str(name).strip() for name in header]
        columns = {role: [frame.iloc[:, i].rename(names[i]) for i in each] for role, each in found.items()}
        used = {i for each in found.values() for i in each}
        return cls(columns, [name for i, name in enumerate(names) if name and i not in used], locate)

    def __contains__(self, role: str) -> bool:
        return role in self.columns

    def __getitem__(self, role: str) -> pd.Series:
        """The column of a role that has just one."""
        return self.columns[role][0]

    def __len__(self) -> int:
        return len(self["action"])

    def take(self, rows: np.ndarray) -> Self:
        columns = {role: [column.iloc[rows] for column in each] for role, each in self.columns.items()}
        return replace(self, columns=columns, locate=lambda row: self.locate(int(rows[row])))

    def error(self, row: int, column: pd.Series, problem: str) -> ValueError:
        return ValueError(f"{self.locate(int(row))}, column {column.name!r}: {problem}")
