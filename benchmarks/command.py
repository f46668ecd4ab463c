"""The time to a result in a new process, with an empty and with a filled cache of compiled code."""

import compileall
import functools
import importlib.util
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import cold_and_warm, row, seconds, table

SWEEP = """import cpsrl_ppl as cp
print(cp.simulate(cp.priors.dirichlet(7, 3), cp.Episodic(12), episodes=30, agents=[1, 4, 16], replications=8))"""
README = re.findall(r"```python\n(.*?)```", (Path(__file__).parents[1] / "README.md").read_text(), re.DOTALL)[0]


def command(words):
    return {f"`cpsrl {words}`": ["-m", "cpsrl_ppl", *words.split()]}


# Each group starts with an empty cache.
GROUPS = [
    command("--help"),
    {"a script with a small conjugate sweep": ["-c", SWEEP]},
    {"the README's NUTS example, to its report": ["-c", README]},
    command("run --env river_swim") | command("report results/run-1/episodic.nc --overwrite"),
    command("run --env FrozenLake-v1"),
    command("fit log.csv"),
    command("paper"),
]


def small_log(rows=2000):
    rng = np.random.default_rng(0)
    state, action = rng.integers(6, size=rows), rng.integers(3, size=rows)
    after = (state + action + rng.integers(-2, 1, rows)).clip(0, 5)
    return pd.DataFrame({"state": state, "action": action, "reward": rng.normal(state / 5), "next_state": after})


def python(arguments, folder):
    options = {"cwd": folder, "env": os.environ | {"XDG_CACHE_HOME": folder}, "capture_output": True, "check": True}
    return functools.partial(subprocess.run, [sys.executable, *arguments], **options)


if __name__ == "__main__":
    compileall.compile_dir(Path(importlib.util.find_spec("cpsrl_ppl").origin).parent, quiet=1)
    table("in a new process", "first time, s", "in units", "again, s", "in units")
    for group in GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            small_log().to_csv(Path(folder, "log.csv"), index=False)
            unit = seconds(python(["-c", "import numpyro"], folder), 3)
            for label, arguments in group.items():
                first, again = cold_and_warm(python(arguments, folder), 1)
                row(label, first, first / unit, again, again / unit)
    print(f'\nA unit is the time of `python -c "import numpyro"`, last measured as {unit:.2f} s.')
