"""The `cpsrl` command. Each subcommand is a module with `add_arguments` and `execute`, imported only if chosen."""

import argparse
import importlib
import sys
from collections.abc import Sequence

from ..runtime.version import __version__

COMMANDS = {
    "run": "Simulate teams of several sizes, and show how regret falls with size.",
    "fit": "Recommend a policy from a log, or evaluate a rule of your own, and say whether it beats today's.",
    "report": "Write one self-contained HTML report for saved runs.",
    "paper": "Reproduce the paper's episodic and continuing experiments, as its Figures 1 and 2.",
}


def main(arguments: Sequence[str] | None = None) -> int:
    arguments = sys.argv[1:] if arguments is None else arguments
    parser = argparse.ArgumentParser(prog="cpsrl", description="Concurrent Thompson sampling for MDPs.")
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if name in arguments[:1]:
            module = importlib.import_module(f".{name}", __name__)
            module.add_arguments(command)
    options = parser.parse_args(arguments)
    if options.command != arguments[0]:
        parser.error("the command must come first")

    from ..runtime.checks import ConvergenceError  # only now, as it imports NumPy

    try:
        module.execute(options)
    except (ValueError, TypeError, OSError, ImportError, ConvergenceError) as error:
        print(f"cpsrl {options.command}: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print(f"cpsrl {options.command}: interrupted", file=sys.stderr)
        return 130
    return 0
