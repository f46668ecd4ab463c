"""The `cpsrl` command. Each subcommand is a module with `add_arguments` and `execute`."""

import argparse
import sys
from collections.abc import Sequence

from ..runtime.checks import ConvergenceError
from ..runtime.version import __version__
from . import fit, paper, report, run

COMMANDS = {"run": run, "fit": fit, "report": report, "paper": paper}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="cpsrl", description="Concurrent Thompson sampling for MDPs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in COMMANDS.items():
        module.add_arguments(commands.add_parser(name, help=module.__doc__, description=module.__doc__))
    options = parser.parse_args(arguments)
    try:
        COMMANDS[options.command].execute(options)
    except (ValueError, TypeError, OSError, ImportError, ConvergenceError) as error:
        print(f"cpsrl {options.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"cpsrl {options.command}: interrupted", file=sys.stderr)
        return 130
    return 0
