"""A report's tables, as text."""

from typing import NamedTuple

from .. import diagnostics
from ..diagnostics.results import Result
from ..diagnostics.verdict import counted, number, plus_minus
from ..results.posterior import Posterior
from ..results.run import Run

_MOST_ROWS = 16
_GLUE = "\N{NO-BREAK SPACE}"


class Table(NamedTuple):
    header: list[str]
    rows: list[list[str]]
    labels: int = 1  # the leading columns that hold words; the others hold numbers


def regret(run: Run) -> Table:
    summary, names = run.summary(), list(run.settings["strategies"])
    rows = [
        [f"{n:,}", *(plus_minus(*summary.loc[(name, n), ["regret", "se"]]) for name in names)]
        for n in sorted(run.settings["agents"])
    ]
    for span, slopes in run.slopes().groupby("span", sort=False):
        if slopes["slope"].notna().any():
            label = "exponent of n" if span == "whole run" else "without episode 1"
            rows.append([label, *(plus_minus(slope, error, 2) for slope, error in slopes.values)])
    return Table(["agents", *names], rows)


def communication(run: Run) -> Table:
    rows = [
        [rule, plus_minus(regret, error), plus_minus(ratio, ratio_error, 2), number(rounds), number(messages)]
        for rule, regret, error, ratio, ratio_error, rounds, messages in diagnostics.communication(run).itertuples()
    ]
    return Table(["rule", "regret", "÷ the first", "rounds", "messages"], _shortened(rows))


def exponents(run: Run) -> Table:
    rows = [
        [name, plus_minus(by_n, n_error, 2), plus_minus(by_time, time_error, 2)]
        for name, by_n, n_error, by_time, time_error in diagnostics.exponents(run).itertuples()
    ]
    return Table(["spread of", "against n", "against time"], _shortened(rows))


def estimates(posterior: Posterior) -> Table:
    values = posterior.inspection["estimates"]["value"].sel(belief="posterior").T.to_pandas()
    rows = [
        [name, number(middle), f"{number(low)} to {number(high)}"] for name, low, middle, high in values.itertuples()
    ]
    return Table(["parameter", "median", "90% interval"], _shortened(rows))


def worst_pairs(result: Result) -> Table:
    rows = [
        [
            f"{row.state}, {row.action} ({counted(row.visits, 'visit').replace(' ', _GLUE)})",
            f"share to {row.next_state}" if row.statistic == "transitions" else row.statistic,
            number(row.observed),
            f"{row.belief}: {number(row.low)}{_GLUE}to{_GLUE}{number(row.high)}",
        ]
        for row in diagnostics.worst_pairs(result).itertuples()
    ]
    return Table(["state, action", "what", "seen", "expected"], rows, 4)


def routes(result: Result) -> Table:
    return Table(["site", "route", "reason"], _shortened([list(row) for row in result.routes.itertuples()]), 3)


def settings(result: Result) -> dict[str, str]:
    if isinstance(result, Posterior):
        return {"route": result.route} | {
            k: number(v) for k, v in (result.health._asdict() if result.health else {}).items()
        }
    hidden = ("routes", "swept", "versions", "growth")
    shown = {name: value for name, value in result.settings.items() if name not in hidden}
    shown |= {
        "prior": shown["prior"].rpartition("<locals>.")[2],
        "strategies": ", ".join(shown["strategies"].values()),
        "agents": ", ".join(map(str, shown["agents"])),
        "run with": ", ".join(f"{name} {version}" for name, version in result.settings["versions"].items()),
    }
    return {name: str(value) for name, value in shown.items()}


def _shortened(rows: list[list[str]]) -> list[list[str]]:
    return rows if len(rows) <= _MOST_ROWS else [*rows[: _MOST_ROWS - 1], [f"and {len(rows) - _MOST_ROWS + 1:,} more"]]
