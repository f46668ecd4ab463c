"""`cpsrl report`: a page for saved runs."""

import argparse
from pathlib import Path

from ..reporting import report
from ..results.run import load
from ..storage.files import reserved


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("runs", type=Path, nargs="+", metavar="RUN.nc", help="as `cpsrl run` or `Run.save` wrote it")
    add("--out", type=Path, metavar="FILE", help="where to write (default: beside the first run, ending in .html)")
    add("--overwrite", action="store_true", help="replace FILE if it exists")


def execute(options: argparse.Namespace) -> None:
    runs = [load(path) for path in options.runs]
    target = options.out or options.runs[0].with_suffix(".html")
    if target.is_file() and any(target.samefile(path) for path in options.runs):
        raise ValueError(f"{target} is the run itself: choose another --out")
    with reserved(target.parent, target.name):
        if target.is_file() and not options.overwrite:
            raise FileExistsError(f"{target} exists: choose another --out, or add --overwrite")
        print(f"Saved {report(runs, target)}")
