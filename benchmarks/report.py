"""What saving a run and reporting it cost. Compiling is counted. Name cases to run only those."""

import sys
import tempfile
import time
from pathlib import Path

from timing import gallery, row, table

import cpsrl_ppl as cp


def conjugate():
    return cp.simulate(cp.priors.dirichlet(10, 5), cp.Episodic(20), episodes=50, agents=[1, 4, 16, 64], replications=16)


def queue():
    return cp.simulate(gallery("queue")["prior"], cp.Episodic(20), episodes=20, agents=[1, 4, 16, 64], replications=8)


def taxi():
    env = cp.MDP.from_gymnasium("Taxi-v4")
    return cp.simulate(cp.priors.like(env), cp.Episodic(50), episodes=10, agents=[1, 4, 16], env=env)


def cpu_seconds(function):
    start = time.process_time()
    function()
    return time.process_time() - start


def measure(case, folder):
    run, saved, page = case(), folder / f"{case.__name__}.nc", folder / f"{case.__name__}.html"
    costs = map(cpu_seconds, (lambda: run.inspection, lambda: run.save(saved), lambda: cp.report(run, page)))
    row(case.__name__, *costs, saved.stat().st_size / 1e6, page.stat().st_size / 1e6)


if __name__ == "__main__":
    table("run", "measuring, CPU s", "saving", "the page", "run.nc, MB", "report.html, MB")
    with tempfile.TemporaryDirectory() as scratch:
        for case in (conjugate, queue, taxi):
            if case.__name__ in sys.argv or len(sys.argv) == 1:
                measure(case, Path(scratch))
