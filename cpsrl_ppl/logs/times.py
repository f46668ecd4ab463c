"""Reading a column of times: their order, and whether two of them are one regular step apart."""

import re
import warnings
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..runtime.checks import first_true_index
from .cells import distinct
from .numbers import STYLES, number
from .table import Table

_SLACK = 1.25  # a regular step is within this factor of the usual one, as February is of January
_MONTHS = [pd.Timestamp(2000, month, 1).month_name().lower() for month in range(1, 13)]
_ZONE = r"(?<=\d:\d\d)(\.\d+)? ?(?:Z|[+-]\d\d(?::?\d\d)?)$"
_YEAR = r"((?:19|20)\d\d)"
_DAY_AND_MONTH = r"^(?:(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? )?(\d\d?)[./ -] ?(\d\d?)[./ -] ?(\d{4}|\d\d)(?![\d:]),?"
_SPELLINGS = {  # rewritten so that pandas reads them in only one way
    rf"^(\d\d?)[./-]{_YEAR}$": r"\2-\1",
    rf"^{_YEAR}[./M](\d\d)$": r"\1-\2",
    r"^([A-Za-z]{3,9})(?:-| ?')(\d\d)$": r"1 \1 \2",
    r"^(Q[1-4])[ -](\d{4})$": r"\2\1",
    r"^(\d{4}) (Q[1-4])$": r"\1\2",
}
_NAMES_A_YEAR = r"\d{4}|^\d\d?[ -][A-Za-z]+\.?[ -]\d\d\b|^[A-Za-z]+\.? \d\d?, \d\d\b"
_GUESSED = r"^\d{4}-(?:1[3-9]|[2-9]\d)|\b\d\d?[./-]\d\d?[./-]\d{4}"


class Times(NamedTuple):
    ranks: np.ndarray  # of each row's time among the distinct ones
    clocks: list[np.ndarray]  # each rank's time, in each unit in which steps might be regular

    def irregular(self, rows: np.ndarray, next_rows: np.ndarray) -> np.ndarray:
        """Which of these moves are not the usual step, on the clock that suits the log best."""
        best = np.ones(len(rows), bool)
        for clock in self.clocks:
            if not best.any():
                break
            steps = (clock[self.ranks[next_rows]] - clock[self.ranks[rows]]).astype(float)
            usual = np.quantile(steps, 0.5, method="lower")
            odd = (steps > usual * _SLACK) | (steps * _SLACK < usual) | (steps <= 0)
            best = min(best, odd, key=np.count_nonzero)
        return best


def read_times(table: Table, column: pd.Series) -> Times:
    codes, readings = _readings(table, column)
    if bad := first_true_index(codes < 0):
        raise table.error(bad[0], column, "the value is missing")
    orders = [np.unique(clocks[0], return_index=True, return_inverse=True)[1:] for clocks in readings]
    ranks = orders[0][1]
    if bad := first_true_index((ranks != orders[-1][1])[codes]):
        raise table.error(
            bad[0],
            column,
            f"{column.iloc[bad[0]]!r} may have its day or its month first, no date in the column shows which, and "
            "the order of the rows depends on it. Write the dates with the year first, as in 2024-03-01",
        )
    return Times(ranks[codes], [clock[orders[0][0]] for clocks in readings for clock in clocks])


def _readings(table: Table, column: pd.Series) -> tuple[np.ndarray, list[list[np.ndarray]]]:
    """Each row's index among the distinct cells, and their clocks under each way to read them.

    The first clock of a reading gives the order.
    """
    if isinstance(column.dtype, pd.CategoricalDtype) and column.dtype.ordered:
        return column.array.codes, [[np.arange(len(column.array.categories))]]
    if isinstance(column.dtype, pd.PeriodDtype):
        column = column.dt.to_timestamp()
    if column.dtype.kind in "iufMm":
        codes, values = pd.factorize(column)
        if column.dtype.kind == "M":
            dates = pd.DatetimeIndex(values)
            return codes, [_calendar(dates, dates.tz_localize(None))]
        return codes, [_counting(pd.TimedeltaIndex(values).asi8 if column.dtype.kind == "m" else values.to_numpy())]

    codes, cells = distinct(column)
    texts = pd.Series([str(cell).strip() for cell in cells], dtype=str)
    if (blank := np.flatnonzero(texts == "")).size or not cells:
        return np.where(np.isin(codes, blank), -1, codes), []
    if texts.str.fullmatch(r"-?\d{1,19}").all():
        return codes, [_counting(pd.to_numeric(texts).to_numpy())]
    if not texts.str.fullmatch(rf"\d\d?\.{_YEAR}|{_YEAR}\.(0\d|1[012])").all():
        for mark in STYLES:
            if (numbers := _numbers(texts.tolist(), mark)) is not None:
                return codes, [_counting(numbers)]

    months = texts.str.lower().map({name[:size]: i for i, name in enumerate(_MONTHS) for size in (3, None)})
    if not months.hasnans and not {0, 11} <= set(months):  # with both January and December, the year is needed
        return codes, [[months.to_numpy()]]

    readings = [_dates(each) for each in _unambiguous(texts)]
    if whole := [_calendar(*dates) for dates in readings if not dates[0].hasnans]:
        return codes, whole
    row = min((instants.isna() for instants, _ in readings), key=np.count_nonzero)[codes].argmax()
    raise table.error(row, column, f"{texts[codes[row]]!r} is not a number, or a date with a year like the others")


def _numbers(texts: Sequence[str], mark: str) -> np.ndarray | None:
    """If all are numbers, perhaps after one word that they share, as in "week 3"."""
    word = re.split(r"[-+.,]?\d", texts[0], maxsplit=1)[0]
    # In "t-2" the sign may be a hyphen, and in "May 24" the number a year.
    if word and (word.lower().startswith(tuple(name[:3] for name in _MONTHS)) or any("-" in text for text in texts)):
        return None
    values = []
    for text in texts:
        values.append(number(text.removeprefix(word), mark))
        if np.isnan(values[-1]):
            return None
    return np.array(values)


def _counting(numbers: np.ndarray) -> list[np.ndarray]:
    """The numbers, and their calendar too if they all read as 202403 or 20240301 do."""
    for smallest, form in ((190000, "%Y%m"), (19000000, "%Y%m%d")):
        if len(numbers) and smallest < numbers.min() <= numbers.max() < 1.2 * smallest and not (numbers % 1).any():
            dates = pd.to_datetime(numbers.astype(np.int64).astype(str), format=form, errors="coerce")
            if not dates.hasnans:
                return _calendar(dates, dates)
    return [numbers]


def _unambiguous(texts: pd.Series) -> list[pd.Series]:
    """The dates with the year first: both ways, if some are like 01/02/2024."""
    if texts.str.match(r"\d{4}-\d\d").all():
        return [texts]
    for pattern, replacement in _SPELLINGS.items():
        texts = texts.str.replace(re.compile(pattern), replacement, regex=True)

    def rewritten(month: int, day: int) -> pd.Series:
        def iso(match: re.Match[str]) -> str:
            century = "" if len(match[3]) == 4 else "19" if match[3] >= "69" else "20"  # as C's strptime has it
            return f"{century}{match[3]}-{match[month]:0>2}-{match[day]:0>2}"

        return texts.str.replace(re.compile(_DAY_AND_MONTH), iso, regex=True)

    return [rewritten(2, 1), rewritten(1, 2)] if texts.str.match(_DAY_AND_MONTH).any() else [texts]


def _dates(texts: pd.Series) -> tuple[pd.DatetimeIndex, pd.DatetimeIndex]:
    """The instants, and what the local clock showed at each. NaT where a text is no date."""
    instants = _parsed(texts)
    if not texts.str.contains(r":\d\d(?:\.\d+)? ?[+-]\d").any():
        return instants, instants
    return instants, _parsed(texts.str.replace(re.compile(_ZONE), r"\1", regex=True))


def _parsed(texts: pd.Series) -> pd.DatetimeIndex:
    dates = np.full(len(texts), np.datetime64("NaT", "us"))
    # Left to itself, pandas would supply a missing year, and choose for each cell whether its day comes first.
    readable = texts.str.contains(_NAMES_A_YEAR) & ~texts.str.contains(_GUESSED)
    for form, ending in (("ISO8601", ""), ("%G-W%V-%u", "-1"), ("mixed", "")):
        rows = np.isnat(dates) & readable.to_numpy(bool)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # each cell that fails is reported by its row instead
            parsed = pd.to_datetime(texts[rows] + ending, format=form, utc=True, errors="coerce")
        dates[rows] = parsed.dt.tz_localize(None).to_numpy()
    return pd.DatetimeIndex(dates)


def _calendar(instants: pd.DatetimeIndex, local: pd.DatetimeIndex) -> list[np.ndarray]:
    """Elapsed time, days, months and, if no date falls on a weekend, business days."""
    days = local.to_numpy().astype("datetime64[D]")
    clocks = [instants.asi8, days.astype(np.int64), days.astype("datetime64[M]").astype(np.int64)]
    return [*clocks, np.busday_count(np.datetime64(0, "D"), days)] if np.is_busday(days).all() else clocks
