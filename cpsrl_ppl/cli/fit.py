"""Fit a prior to a log of steps, and recommend a policy."""

import argparse
import re
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from ..logs import Recommendation, recommend
from ..reporting import report
from ..storage.files import replacing
from ..storage.netcdf import write_tree
from . import output
from .sources import load_prior

_POLICY, _SCHEDULE, _BEST = "policy.csv", "schedule.csv", "probability_best.csv"
_POSTERIOR, _REPORT = "posterior.nc", "report.html"
_PRINTED_STATES = 30
_FORMULA = re.compile(r"\s*(?![+-][\d.]+\Z)[=+@-]")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, help="a CSV or Parquet file of state, action, reward, next_state and, if any, terminated")
    add("--prior", metavar="FILE.py[:FUNCTION]", help="(default: one that takes its scale from the log)")
    add(
        "--horizon",
        type=int,
        help="maximise the total reward over this many steps (default: ten times the mean length of an episode; "
        "if no episode ends, maximise the average reward)",
    )
    add("--discount", type=float, help="maximise discounted reward instead")
    add("--min-visits", type=int, default=1, metavar="N", help="prefer actions tried this often (default: 1)")
    add("--seed", type=int, default=0)
    add = parser.add_argument_group("reading the log").add_argument
    add("--column", action="append", default=[], metavar="ROLE=NAME", help="the log's own name, as in state=obs")
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where a reward such as 1,234 is ambiguous")
    add("--exact-labels", action="store_true", help="accept labels that differ only in letter case or the like")
    output.add_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    with output.folder_for(options, [_POLICY, _SCHEDULE, _BEST, _POSTERIOR, _REPORT]) as folder:
        _fit(options, folder)


def _fit(options: argparse.Namespace, folder: Path) -> None:
    if bad := [text for text in options.column if "=" not in text]:
        raise ValueError(f"--column takes ROLE=NAME, such as state=obs, not {bad[0]!r}")
    advice = recommend(
        options.log,
        load_prior(options.prior) if options.prior else None,
        horizon=options.horizon,
        discount=options.discount,
        min_visits=options.min_visits,
        seed=options.seed,
        columns={role: name or None for role, name in (text.split("=", 1) for text in options.column)},
        decimal=options.decimal,
        exact_labels=options.exact_labels,
    )
    for name, table in {_POLICY: advice.table, _SCHEDULE: advice.schedule, _BEST: advice.probability_best}.items():
        write_csv(table, folder / name)
    print(describe(advice), flush=True)

    write_tree(folder / _POSTERIOR, advice.posterior.to_datatree())
    report(advice.posterior, folder / _REPORT)
    print(f"Saved in {folder}")


def describe(advice: Recommendation) -> str:
    table, space, (low, high) = advice.table, advice.space, advice.interval
    shown = table.head(_PRINTED_STATES).fillna({"action": "(none)"}).reset_index()
    lines = [
        f"{advice.experience.visits.sum():,} steps, {space.shape[0]:,} states ({space.terminal.sum():,} terminal), "
        f"{space.shape[1]:,} actions; {advice.posterior.route} route",
        shown.to_string(index=False, na_rep="", float_format="{:.2f}".format),
    ]
    if len(table) > len(shown):
        lines.append(f"... and {len(table) - len(shown):,} more states in {_POLICY}")
    if advice.policy.ndim > 1:
        lines.append(f"These are the first step's actions. Some change later: {_SCHEDULE} holds the whole policy.")
    if unknown := table["action"].isna().sum():
        lines.append(f"The log never acted in {unknown:,} of the states: what happens there rests on the prior alone.")
    # Enough digits to tell the ends of the interval apart, however large the value.
    digits = min(3 + int(np.log10(max(abs(low), abs(high)) / (high - low))), 15) if high > low else 6
    value, low_text, high_text = (f"{x:.{max(digits, 4)}g}" for x in (advice.value, low, high))
    return "\n".join(
        [
            *lines,
            f"Criterion: {advice.criterion}, from the start distribution.",
            f"Value: {value} (90% interval {low_text} to {high_text}), on the half of the log kept out of planning.",
        ]
    )


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write the table, with an apostrophe before any label that a spreadsheet would run as a formula."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    cells = table.astype(object).apply(lambda column: pd.Series(map(as_text, column), column.index, object))
    with replacing(path) as scratch:
        cells.rename(index=as_text, columns=as_text).to_csv(scratch, encoding="utf-8")
