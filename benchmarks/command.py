"""The command's start-up, and whole runs with an empty and with a filled cache of compiled code."""

import functools
import os
import subprocess
import sys
import tempfile

from timing import cold_and_warm, row, table

GROUPS = [
    ["--version"],
    ["run --env river_swim", "report results/run-1/episodic.nc --overwrite"],
    ["run --env FrozenLake-v1"],
    ["paper"],
]

if __name__ == "__main__":
    table("command", "first time, s", "again, s")
    for commands in GROUPS:
        with tempfile.TemporaryDirectory() as folder:
            options = {"cwd": folder, "env": os.environ | {"XDG_CACHE_HOME": folder}, "capture_output": True}
            for words in commands:
                call = functools.partial(subprocess.run, [sys.executable, "-m", "cpsrl_ppl", *words.split()], **options)
                row(f"`cpsrl {words}`", *cold_and_warm(functools.partial(call, check=True), 1))
