"""Finding a log's columns in a CSV file, a Parquet file or a DataFrame."""

import csv
import gzip
import itertools
import os
import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

import pandas as pd

from ..runtime.extras import require

type Source = str | os.PathLike[str] | pd.DataFrame
type Names = Mapping[str, Hashable | None]

REQUIRED = ("state", "action", "reward", "next_state")
ROLES = (*REQUIRED, "terminated")

_SEPARATORS = ",;\t|"
_HEADER_LINES = 50


@dataclass(frozen=True)
class Table:
    columns: dict[str, pd.Series]  # by role, under the source's own names
    locate: Callable[[int], str]  # names a row for an error message, as in "log.csv, line 7"
    separator: str | None = None  # of a text file

    def error(self, row: int, role: str, problem: str) -> ValueError:
        return ValueError(f"{self.locate(int(row))}, column {self.columns[role].name!r}: {problem}")


def read_table(source: Source, names: Names) -> Table:
    if not isinstance(names, Mapping) or names.keys() - set(ROLES):
        raise ValueError(f"columns must map some of {', '.join(ROLES)} to the log's own names, not {names!r}")
    if isinstance(source, pd.DataFrame):
        return _of_frame(source, names, "the DataFrame")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a log is a path or a DataFrame, not {type(source).__name__}")
    path = Path(source)
    if path.suffix.lower() in (".parquet", ".pq"):
        require("pyarrow", extra="parquet")
        return _of_frame(pd.read_parquet(path), names, str(path))
    try:
        return _of_text(path, names)
    except (UnicodeDecodeError, csv.Error, EOFError) as error:
        raise ValueError(f"{path} is not a whole CSV file in UTF-8: save it as one ({error})") from None


def _of_frame(frame: pd.DataFrame, names: Names, title: str) -> Table:
    found = _positions(list(frame.columns), names, title)
    return Table({role: frame.iloc[:, i] for role, i in found.items()}, lambda row: f"{title}, row {frame.index[row]}")


def _of_text(path: Path, names: Names) -> Table:
    with _open(path) as file:
        top = list(itertools.islice(file, _HEADER_LINES))
    if not "".join(top).strip():
        raise ValueError(f"{path} is empty")
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(top, 1)
        for separator in _SEPARATORS
    ]
    skip, separator, header = max(candidates, key=lambda each: (-len(_missing(each[2], names)), len(each[2])))
    found = _positions(header, names, f"{path}, line {skip}")
    spaced = f'{separator} "' in "".join(top)  # only quotes need this option, which slows pandas by a third

    def records() -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line, as a quoted cell may span several."""
        with _open(path, skip) as file:
            reader, line = csv.reader(file, delimiter=separator, skipinitialspace=spaced), skip + 1
            for record in reader:
                yield line, record
                line = skip + reader.line_num + 1

    # Only the text shows whether 1.234 has a decimal point, in the semicolon files of decimal-comma countries.
    as_text = [i for role, i in found.items() if role != "reward" or separator == ";"]
    with _open(path, skip) as file, warnings.catch_warnings():
        warnings.simplefilter("ignore", pd.errors.DtypeWarning)
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            frame = pd.read_csv(
                path if skip == 1 else file,  # pandas reads a path on every core, but miscounts titles with quotes
                skiprows=int(skip == 1),
                sep=separator,
                names=range(len(header)),
                index_col=False,
                dtype=dict.fromkeys(as_text, "category"),
                na_filter=False,
                skip_blank_lines=False,
                skipinitialspace=spaced,
            )
        except (pd.errors.ParserError, pd.errors.ParserWarning):
            for line, record in records():
                if len(record) > len(header):
                    raise ValueError(
                        f"{path}, line {line}: {len(record)} cells under {len(header)} column names. "
                        f"Put quotes around a value that holds {separator!r}"
                    ) from None
            raise ValueError(f"{path}, line {line}: a quote is never closed") from None
    return Table(
        {role: frame[i].rename(header[i].strip()) for role, i in found.items()},
        lambda row: f"{path}, line {next(itertools.islice(records(), row, None))[0]}",
        separator,
    )


def _open(path: Path, skip: int = 0) -> IO[str]:
    file = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")
    for _ in range(skip):
        file.readline()
    return file


def _matches(header: Sequence[Hashable], name: Hashable) -> list[int]:
    """The columns with exactly this name, or else those that match it but for letter case and word separators."""

    def plain(text: Hashable) -> str:
        return re.sub(r"[\s_.-]", "", str(text)).casefold()

    exact = [i for i, cell in enumerate(header) if cell == name]
    return exact or [i for i, cell in enumerate(header) if plain(cell) == plain(name)]


def _missing(header: Sequence[Hashable], names: Names) -> list[str]:
    needed = [role for role in ROLES if role in REQUIRED or names.get(role) is not None]
    return [role for role in needed if not _matches(header, names.get(role, role))]


def _positions(header: Sequence[Hashable], names: Names, where: str) -> dict[str, int]:
    if missing := _missing(header, names):
        role = missing[0]
        raise ValueError(
            f"{where}: no column {names.get(role, role)!r} among {', '.join(map(repr, header))[:300]}. "
            f"Name the one to use, as columns={{{role!r}: NAME}} or --column {role}=NAME"
        )
    found: dict[str, int] = {}
    for role in ROLES:
        name = names.get(role, role)
        for i in [] if name is None else _matches(header, name):
            if role in found:
                raise ValueError(f"{where}: two columns are called {name!r}")
            if i in found.values():
                raise ValueError(f"{where}: column {header[i]!r} is given two roles")
            found[role] = i
    return found
