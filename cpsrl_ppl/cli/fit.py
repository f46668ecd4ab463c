"""`cpsrl fit`: advice from a log."""

import argparse
import math
import re
import textwrap
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import pandas as pd

from ..advice import Evaluation, Recommendation, evaluate, recommend
from ..diagnostics.decision import by_importance, evidence, findings
from ..reporting import report
from ..storage.files import replacing
from ..storage.netcdf import write_tree
from . import output, reading
from .sources import load_prior

_POLICY, _SCHEDULE, _BEST = "policy.csv", "schedule.csv", "probability_best.csv"
_POSTERIOR, _REPORT = "posterior.nc", "report.html"
_FILES = _POLICY, _SCHEDULE, _BEST, _POSTERIOR, _REPORT
_PRINTED_STATES, _WIDTH = 12, 100
_FORMULA = re.compile(r"\s*(?![+-][\d.]+\Z)[=+@-]")
_BYTES, _BYTES_A_ROW = 2_000_000, 10  # what the posterior's file may take
_OBSERVATIONS, _FEWEST_DRAWS = 100, 16


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("log", type=Path, help="a CSV, Parquet, JSON Lines or xlsx file, with a row for each decision")
    add("--prior", metavar="FILE.py[:FUNCTION]", help="(default: each action does what the log saw it do)")
    add("--rule", type=Path, metavar="FILE.csv", help="evaluate this table of state and action, instead of advising")
    add(
        "--horizon",
        type=int,
        help="maximise the total reward over this many steps (default: ten times the mean length of an episode; "
        "if no episode ends, maximise the average reward)",
    )
    add("--discount", type=float, help="maximise discounted reward instead")
    add("--min-visits", type=int, default=1, metavar="N", help="change only to actions tried this often")
    add(
        "--draws", type=int, metavar="N", help=f"in {_POSTERIOR} (default: as many as keep it in proportion to the log)"
    )
    add("--seed", type=int, default=0)
    reading.add_arguments(parser)
    output.add_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    with output.folder_for(options, _FILES) as folder:
        result = _answer(options)
        print(describe(result), flush=True)
        tables = {_POLICY: result.table}
        if isinstance(result, Recommendation):
            tables |= {_SCHEDULE: result.schedule, _BEST: result.probability_best}
        for name, table in tables.items():
            write_csv(table, folder / name)
        written = {*tables, _REPORT}
        with ThreadPoolExecutor(1) as background:  # the report is drawn while the posterior's draws compile
            reported = background.submit(report, result, folder / _REPORT)
            if draws := _affordable_draws(result) if options.draws is None else options.draws:
                observations = _OBSERVATIONS if options.draws is None else 2000
                write_tree(folder / _POSTERIOR, result.posterior.to_datatree(draws, observations=observations))
                written.add(_POSTERIOR)
            reported.result()
        if not draws:
            print(f"{_POSTERIOR} was left out. To write it, however large, give --draws N.")
        for name in set(_FILES) - written:  # or an overwritten folder would mix two answers
            (folder / name).unlink(missing_ok=True)
        print(f"Saved in {folder}")


def _answer(options: argparse.Namespace) -> Evaluation:
    prior = load_prior(options.prior) if options.prior else None
    common = {"horizon": options.horizon, "discount": options.discount, "seed": options.seed} | reading.options(options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The doubly robust")  # the description says it
        if options.rule is None:
            return recommend(options.log, prior, min_visits=options.min_visits, **common)
        rule = pd.read_csv(
            options.rule, sep=None, engine="python", dtype=str, keep_default_na=False, encoding="utf-8-sig"
        )
        if not {"state", "action"} <= {name.strip().casefold() for name in rule.columns}:
            raise ValueError(f"the first line of {options.rule} must name the columns state and action")
        return evaluate(options.log, rule[(rule != "").any(axis=1)], prior, **common)


def _affordable_draws(result: Evaluation) -> int:
    """Each draw is stored for the prior and the posterior, with its densities and predictions."""
    cells = 2 * math.prod(result.problem.space.support.shape)
    if result.problem.user_prior:
        cells = sum(map(math.prod, result.posterior.prior.traced.shapes.values()))
    draws = (_BYTES + _BYTES_A_ROW * len(result.problem.rows)) // (16 * cells + 32 * _OBSERVATIONS)
    return min(draws, result.posterior.usual_draws) if draws >= _FEWEST_DRAWS else 0


def describe(result: Evaluation) -> str:
    paragraphs = [f"{finding.question} {finding.answer}" for finding in [*findings(result), evidence(result)]]
    lines = [textwrap.fill(paragraph, _WIDTH, break_on_hyphens=False) + "\n" for paragraph in paragraphs]
    table = result.table
    if len(table) > _PRINTED_STATES:
        table = table.iloc[(~result.space.terminal).cumsum()[by_importance(result)] - 1]
    if len(shown := table.head(_PRINTED_STATES).fillna({"action": "(none)"}).reset_index()):
        lines.append(shown.to_string(index=False, na_rep="", float_format="{:.2f}".format))
    if len(result.table) > len(shown):
        lines.append(f"{_POLICY} holds all {len(result.table):,} states.")
    lines += [
        "\nAssumed:",
        *(textwrap.fill(f"- {each}", _WIDTH, subsequent_indent="  ") for each in result.assumptions),
    ]
    return "\n".join(lines).replace("−", "-")


def write_csv(table: pd.DataFrame, path: Path) -> None:
    """Write the table, with an apostrophe before any label that a spreadsheet would run as a formula."""

    def as_text(cell: Any) -> Any:
        return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell

    cells = table.astype(object).apply(lambda column: pd.Series(map(as_text, column), column.index, object))
    with replacing(path) as scratch:
        cells.rename(index=as_text, columns=as_text).to_csv(scratch, encoding="utf-8")
