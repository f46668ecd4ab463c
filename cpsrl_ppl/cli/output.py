"""Where commands write, and the lines that they all print."""

import argparse
import itertools
from collections.abc import Iterable
from pathlib import Path

from ..experiments.run import Run


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: a new folder in results/)")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in DIR")


def folder_for(options: argparse.Namespace, files: Iterable[str]) -> Path:
    """A folder in which writing these files loses nothing unasked. It is made when the first is written."""
    if options.out is None:
        numbered = (Path("results", f"{options.command}-{i}") for i in itertools.count(1))
        return next(folder for folder in numbered if not folder.exists())
    if any(part.is_file() for part in (options.out, *options.out.parents)):
        raise NotADirectoryError(f"--out {options.out} is a file or lies under one; it must be a folder")
    if not options.overwrite and (taken := [name for name in files if (options.out / name).exists()]):
        raise FileExistsError(f"{options.out / taken[0]} exists: choose another --out, or add --overwrite")
    return options.out


def slope_lines(run: Run) -> list[str]:
    return [
        f"slope of log regret on log n, {strategy}, {span}: {slope:.2f} ± {error:.2f}"
        for (strategy, span), (slope, error) in run.slopes().dropna(subset="slope").iterrows()
    ]
