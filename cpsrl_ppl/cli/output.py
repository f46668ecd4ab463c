"""Where commands write, and the lines that they all print."""

import argparse
import contextlib
import itertools
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..results.run import Run
from ..storage.files import InUseError, reserved


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, metavar="DIR", help="where to write (default: a new folder in results/)")
    parser.add_argument("--overwrite", action="store_true", help="replace earlier results in DIR")


@contextlib.contextmanager
def folder_for(options: argparse.Namespace, files: Iterable[str]) -> Iterator[Path]:
    """Lock and give the output folder. Without `--overwrite`, refuse one that already holds any of `files`."""
    with contextlib.ExitStack() as held:
        yield _new_folder(options.command, held) if options.out is None else _chosen_folder(options, files, held)


def _new_folder(command: str, held: contextlib.ExitStack) -> Path:
    for number in itertools.count(1):
        if not (folder := Path("results", f"{command}-{number}")).exists():
            with contextlib.suppress(InUseError), contextlib.ExitStack() as attempt:
                attempt.enter_context(reserved(folder))
                if not any(folder.glob("[!.]*")):  # another command may have filled it before we took the lock
                    held.push(attempt.pop_all())
                    break
    return folder


def _chosen_folder(options: argparse.Namespace, files: Iterable[str], held: contextlib.ExitStack) -> Path:
    if any(part.is_file() for part in (options.out, *options.out.parents)):
        raise NotADirectoryError(f"--out {options.out} is a file or lies under one; it must be a folder")
    held.enter_context(reserved(options.out))
    if not options.overwrite and (taken := [name for name in files if (options.out / name).exists()]):
        raise FileExistsError(f"{options.out / taken[0]} exists: choose another --out, or add --overwrite")
    return options.out


def slope_lines(run: Run) -> list[str]:
    return [
        f"slope of log regret on log n, {', '.join(labels)}: {slope:.2f} ± {error:.2f}"
        for labels, (slope, error) in run.slopes().dropna(subset="slope").iterrows()
    ]
