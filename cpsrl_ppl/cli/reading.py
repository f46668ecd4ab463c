"""The options that say how to read a log."""

import argparse
import re
from collections import defaultdict
from decimal import Decimal
from typing import Any

_MOST_BINS = 1_000_000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("reading the log").add_argument
    add(
        "--column",
        action="append",
        default=[],
        metavar="ROLE=NAME",
        help="the log's own name for state, action, reward, next_state, terminated, unit, episode, time, step, "
        "group or probability. Repeat state= for several columns, or write state=a,b. With no name, the role is "
        "left empty",
    )
    add(
        "--bins",
        action="append",
        default=[],
        metavar="COLUMN=BINS",
        help="group a column's numbers: by a count of equally full bins, by edges as in 0,10,50, "
        "or by START:STOP:WIDTH",
    )
    add(
        "--initial",
        action="append",
        default=[],
        metavar="LABEL[=WEIGHT]",
        help="a state in which play starts; repeat for several",
    )
    add("--decimal", choices=[".", ","], metavar="MARK", help=". or , where a number such as 1,234 is ambiguous")
    add("--exact-labels", action="store_true", help="accept labels that look alike, or look like measurements")


def options(namespace: argparse.Namespace) -> dict[str, Any]:
    """As keyword arguments of `read_log`, `recommend` and `evaluate`."""
    return {
        "columns": _columns(namespace.column),
        "bins": dict(map(_bins, namespace.bins)) or None,
        "initial": _initial(namespace.initial),
        "decimal": namespace.decimal,
        "exact_labels": namespace.exact_labels,
    }


def _columns(texts: list[str]) -> dict[str, Any]:
    names: dict[str, list[str]] = defaultdict(list)
    for text in texts:
        role, equals, name = text.partition("=")
        if not equals:
            raise ValueError(f"--column takes ROLE=NAME, such as state=obs, not {text!r}")
        names[role] += name.split(",") if role in ("state", "next_state") else [name]
    return {role: each if len(each) > 1 else each[0] or None for role, each in names.items()}


def _bins(text: str) -> tuple[str, int | list[float]]:
    column, _, bins = text.rpartition("=")
    try:
        if column and ":" not in bins:
            return column, [float(edge) for edge in bins.split(",")] if "," in bins else int(bins)
        start, stop, width = map(Decimal, bins.split(":"))  # not floats, in which 3 * 0.1 is not 0.3
        count, rest = divmod(stop - start, width)
        if column and width > 0 and 0 < count <= _MOST_BINS and not rest:
            return column, [float(start + i * width) for i in range(int(count) + 1)]
    except (ValueError, ArithmeticError):
        pass
    raise ValueError(
        "--bins takes COLUMN=COUNT, COLUMN=EDGE,EDGE,... or COLUMN=START:STOP:WIDTH with a whole number of widths, "
        f"such as age=0:100:10, not {text!r}"
    )


def _initial(texts: list[str]) -> dict[str, float] | None:
    weights: dict[str, float] = defaultdict(float)
    for text in texts:
        weighted = re.fullmatch(r"(.+)=(-?[0-9]*\.?[0-9]+(?:e-?[0-9]+)?)", text)  # any other = is part of the label
        label, weight = weighted.groups() if weighted else (text, "1")
        weights[label] += float(weight)
    return dict(weights) or None
