"""The command's start-up, and whole runs with an empty and with a filled cache of compiled code."""

import functools
import os
import subprocess
import sys
import tempfile

from timing import cold_and_warm, row, table

if __name__ == "__main__":
    table("command", "first time, s", "again, s")
    for words in (
        "--version",
        "run --env river_swim",
        "run --env FrozenLake-v1",
        "report results/run-1/episodic.nc",
        "paper",
    ):
        if words != "report results/run-1/episodic.nc":
            folder = tempfile.TemporaryDirectory()
        arguments = [sys.executable, "-m", "cpsrl_ppl", *words.split()]
        environment = os.environ | {"XDG_CACHE_HOME": folder.name}
        call = functools.partial(
            subprocess.run, arguments, cwd=folder.name, env=environment, check=True, capture_output=True
        )
        row(f"`cpsrl {words}`", *cold_and_warm(call, 1))
