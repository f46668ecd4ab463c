"""Opening each kind of file and table that may hold a log."""

import csv
import gzip
import itertools
import json
import os
import warnings
import zipfile
from collections.abc import Collection, Hashable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO, Any

import pandas as pd

from ..runtime.extras import require
from .columns import ORDER_ROLES, Request, plain
from .table import Source, Table

_SEPARATORS = ",;\t|"
_HEADER_LINES = 50
_SQLITE = b"SQLite format 3\0"  # how such a file begins


def read_table(source: Source, request: Request, binned: Collection[Hashable], decimal: str | None) -> Table:
    if isinstance(source, pd.DataFrame):
        return _of_frame(source, request, "the DataFrame")
    if hasattr(source, "__arrow_c_stream__"):
        return _of_arrow(require("pyarrow", extra="parquet").table(source), request, "the table")
    if not isinstance(source, str | os.PathLike):
        raise TypeError(f"a log is a path, or a pandas, Polars or Arrow table, not {type(source).__name__}")
    path = Path(source)
    kind = Path(path.name.lower().removesuffix(".gz")).suffix
    if kind in (".parquet", ".pq"):
        return _of_arrow(require("pyarrow.parquet", extra="parquet").read_table(path), request, str(path))
    if kind == ".xlsx":
        return _of_workbook(path, request)
    with path.open("rb") as file:
        if file.read(len(_SQLITE)) == _SQLITE:
            raise ValueError(
                f"{path} is an SQLite database, and not a log file. If it is the record of a service, give its team's "
                "steps() as the log. If no team is serving from it, open one with cp.Coordinator(..., log=PATH)"
            )
    try:
        return _of_json(path, request) if kind in (".jsonl", ".ndjson") else _of_text(path, request, binned, decimal)
    except (UnicodeDecodeError, csv.Error, EOFError) as error:
        raise ValueError(f"{path} is not a whole CSV or JSON Lines file in UTF-8: save it as one ({error})") from None


def _of_frame(frame: pd.DataFrame, request: Request, title: str) -> Table:
    """The named levels of its index count as columns."""
    index = frame.index
    if levels := [name for name in index.names if name is not None and name not in frame.columns]:
        frame = frame.reset_index(levels)
    header = list(frame.columns)
    return Table.of(frame, header, request.positions(header, title), lambda row: f"{title}, row {index[row]}")


def _of_arrow(table: Any, request: Request, title: str) -> Table:
    # Otherwise a column of integers with a null becomes floats, which cannot hold 64-bit ids.
    return _of_frame(table.to_pandas(integer_object_nulls=True), request, title)


def _of_json(path: Path, request: Request) -> Table:
    records = {}
    with _open(path) as file:
        for number, line in enumerate(file, 1):
            try:
                if line.strip():
                    records[number] = {**json.loads(line)}  # pandas' own reader turns 64-bit ids into floats
            except (ValueError, TypeError):
                raise ValueError(f"{path}, line {number}: each line must be one JSON object") from None
    frame = pd.DataFrame(list(records.values()), index=list(records), dtype=object)
    return replace(_of_frame(frame, request, str(path)), locate=lambda row: f"{path}, line {frame.index[row]}")


def _of_workbook(path: Path, request: Request) -> Table:
    require("openpyxl", extra="excel")
    try:
        sheet = pd.read_excel(path, header=None, dtype=object, na_filter=False, engine="openpyxl")
    except zipfile.BadZipFile:
        raise ValueError(f"{path} is not a whole Excel workbook") from None
    if sheet.empty:
        raise ValueError(f"the first sheet of {path} is empty")
    top = sheet.head(_HEADER_LINES).to_numpy().tolist()
    header = max(top, key=request.fit)
    skip = top.index(header) + 1
    found = request.positions(header, f"{path}, row {skip}")
    # A workbook holds every number as a float, so a long id must not pass for exact.
    body = sheet.iloc[skip:].map(lambda cell: str(float(cell)) if type(cell) is int and abs(cell) >= 2**53 else cell)
    return replace(Table.of(body, header, found, lambda row: f"{path}, row {skip + row + 1}"), typed=True)


def _of_text(path: Path, request: Request, binned: Collection[Hashable], decimal: str | None) -> Table:
    with _open(path) as file:
        top = list(itertools.islice(file, _HEADER_LINES))
    if not "".join(top).strip():
        raise ValueError(f"{path} is empty")
    candidates = [
        (number, separator, next(csv.reader([line], delimiter=separator, skipinitialspace=True), []))
        for number, line in enumerate(top)
        for separator in _SEPARATORS
    ]
    titles, separator, header = max(candidates, key=lambda each: request.fit(each[2]))
    found = request.positions(header, f"{path}, line {titles + 1}")
    spaced = f'{separator} "' in "".join(top)  # only quotes need this option, which slows pandas by a third

    def records() -> Iterator[tuple[int, list[str]]]:
        """Each row with its first line, as a quoted cell may span several."""
        with _open(path, titles + 1) as file:
            reader, line = csv.reader(file, delimiter=separator, skipinitialspace=spaced), titles + 2
            for record in reader:
                yield line, record
                line = titles + reader.line_num + 2

    def parse(dtypes: dict[int, Any]) -> pd.DataFrame:
        with _open(path, titles + 1) as file, warnings.catch_warnings():
            warnings.simplefilter("ignore", pd.errors.DtypeWarning)
            warnings.simplefilter("error", pd.errors.ParserWarning)
            try:
                return pd.read_csv(
                    file if titles else path,  # pandas reads a path on every core, but miscounts titles with quotes
                    skiprows=int(not titles),
                    sep=separator,
                    thousands="\x01",  # any such mark stops pandas making numbers of categories, which merges 01 with 1
                    names=range(len(header)),
                    index_col=False,
                    dtype=dtypes,
                    keep_default_na=False,
                    na_values={i: [""] for i in range(len(header)) if i not in dtypes},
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

    numeric = _numeric_columns(header, found, binned)
    ordering = {i for role in ORDER_ROLES for i in found.get(role, [])}
    numeric -= ordering
    labelled = {i for each in found.values() for i in each} - numeric - ordering
    # Categories are the fastest way to read labels that repeat, which ids and times may not.
    dtypes: dict[int, Any] = dict.fromkeys(labelled, "category") | dict.fromkeys(ordering, object)
    as_text = dtypes | dict.fromkeys(numeric, object)
    # Only the text shows whether 1.500 has a decimal point, if the file may be from a decimal-comma country.
    continental = separator == ";" or decimal == ","
    frame = parse(as_text if continental else dtypes)
    # Read again what pandas took its own way: true and TRUE as one label, or only some of the numbers as numbers.
    merged = [i for i in labelled - {*found.get("terminated", [])} if frame[i].cat.categories.dtype == bool]
    if merged or (not continental and any(frame[i].dtype.kind not in "biuf" for i in numeric)):
        frame = parse(as_text | dict.fromkeys(merged, object))
    table = Table.of(
        frame, header, found, lambda row: f"{path}, line {next(itertools.islice(records(), row, None))[0]}"
    )
    return replace(table, typed=True, separator=separator)


def _numeric_columns(header: list[str], found: dict[str, list[int]], binned: Collection[Hashable]) -> set[int]:
    keys = set(map(plain, binned))
    numeric = {*found["reward"], *found.get("probability", [])}
    for state, after in itertools.zip_longest(found.get("state", []), found.get("next_state", [])):
        if plain(header[state]) in keys or "state" in keys:
            numeric |= {state, state if after is None else after}
    return numeric


def _open(path: Path, skip: int = 0) -> IO[str]:
    file = (gzip.open if path.suffix.lower() == ".gz" else open)(path, "rt", encoding="utf-8-sig")
    for _ in range(skip):
        file.readline()
    return file
