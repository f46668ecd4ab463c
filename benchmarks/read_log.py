"""Time and peak memory of `cp.read_log` against `pandas.read_csv`, each in a process of its own.

The logs are whole steps with integer and with text labels, and a shuffled panel with dates of a tenth as many rows.

python benchmarks/read_log.py [--rows 10000000] [--repeats 3]
"""

import argparse
import multiprocessing
import resource
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from timing import row, table

import cpsrl_ppl as cp

STATES, ACTIONS, SUCCESSORS, MONTHS = 1000, 10, 20, 20
BLOCK = 500_000


def write_log(path: Path, rows: int, named: bool) -> None:
    rng = np.random.default_rng(0)
    states = np.array([f"state {i}" if named else i for i in range(STATES)])
    actions = np.array([f"offer {i}" if named else i for i in range(ACTIONS)])
    for start in range(0, rows, BLOCK):
        size = min(BLOCK, rows - start)
        state = rng.integers(STATES, size=size)
        block = {
            "state": states[state],
            "action": rng.choice(actions, size),
            "reward": rng.normal(size=size).round(6),
            "next_state": states[(state + rng.integers(SUCCESSORS, size=size)) % STATES],
        }
        pd.DataFrame(block).to_csv(path, mode="a", header=not start, index=False)


def write_panel(path: Path, rows: int) -> None:
    rng = np.random.default_rng(0)
    units, months = np.divmod(rng.permutation(rows), MONTHS)
    panel = {
        "unit": np.char.add("customer ", units.astype(str)),
        "time": pd.date_range("2020-01-01", periods=MONTHS, freq="MS")[months],
        "state": (units + rng.integers(SUCCESSORS, size=rows)) % STATES,
        "action": rng.integers(ACTIONS, size=rows),
        "reward": rng.normal(size=rows).round(6),
    }
    pd.DataFrame(panel).to_csv(path, index=False)


def measure(reader: Callable[[Path], Any], path: Path) -> tuple[float, float, float]:
    """Seconds, CPU seconds, and the process's peak memory in GB."""
    wall, cpu = time.perf_counter(), time.process_time()
    reader(path)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
    return time.perf_counter() - wall, time.process_time() - cpu, peak / 1e9


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    table("CSV file", "`cp.read_log`", "`pandas.read_csv`", "ratio", "in CPU time")
    with tempfile.TemporaryDirectory() as folder, fresh:
        for kind in ("integer", "text", "panel"):
            path = Path(folder, f"{kind}.csv")
            if kind == "panel":
                write_panel(path, options.rows // 10)
            else:
                write_log(path, options.rows, kind == "text")
            readers = (pd.read_csv, cp.read_log)
            runs = [
                [fresh.submit(measure, reader, path).result() for reader in readers] for _ in range(options.repeats)
            ]
            theirs, ours = np.min(runs, axis=0)
            row(kind, *(f"{wall:.2f} s, {peak:.1f} GB" for wall, _, peak in (ours, theirs)), *(ours / theirs)[:2])


if __name__ == "__main__":
    main()
