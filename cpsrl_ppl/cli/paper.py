"""`cpsrl paper`: the paper's figures."""

import argparse
from pathlib import Path
from typing import Any

from ..experiments.paper import EXPERIMENTS, beside_authors, reproduce
from ..figures import paper_figure
from ..reporting import report
from ..storage.files import replacing
from . import output

_REPORT = "report.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--protocol", choices=[*EXPERIMENTS, "both"], default="both", help="(default: both)")
    add("--agents", type=int, nargs="+", metavar="N", help="team sizes (default: the paper's)")
    add("--mdps", type=int, help="true MDPs to average over (default: the paper's 10 and 20)")
    add("--seed", type=int, default=0)
    output.add_arguments(parser)


def execute(options: argparse.Namespace) -> None:
    numbers = {name: i for i, name in enumerate(EXPERIMENTS, 1) if options.protocol in (name, "both")}
    files = {name: (f"{name}.nc", f"figure{i}.png", f"figure{i}.csv") for name, i in numbers.items()}
    with output.folder_for(options, [*(file for names in files.values() for file in names), _REPORT]) as folder:
        _reproduce(options, folder, numbers, files)


def _reproduce(options: argparse.Namespace, folder: Path, numbers: dict[str, int], files: dict[str, Any]) -> None:
    runs = []
    for name, (saved, picture, numbers_file) in files.items():
        run = reproduce(EXPERIMENTS[name], options.agents, options.mdps, options.seed, progress=True)
        table = beside_authors(EXPERIMENTS[name], run)
        print(f"Figure {numbers[name]}, {name}: regret per agent and step, over {run.settings['replications']} MDPs")
        print(table.to_string(float_format="{:.4g}".format, na_rep="-"))
        print(*output.slope_lines(run), "", sep="\n")
        run.save(folder / saved)
        with replacing(folder / numbers_file) as scratch:
            table.to_csv(scratch)
        with replacing(folder / picture) as scratch:
            paper_figure(run, table, f"Figure {numbers[name]}").savefig(scratch, format="png", dpi=150)
        runs.append(run)
    report(runs, folder / _REPORT)
    print(f"Saved in {folder}")
