"""A log of 500,000 rows over 50,000 states, with and without a hub: one state that leads to 1,000 others.

Each job has a process of its own, whose start counts.
"""

import os
import sys
import tempfile

import numpy as np
import pandas as pd
from timing import row, table

STATES, ROWS, HUB = 50_000, 500_000, 1000
JOBS = {
    "`cp.read_log`": ["-c", "import cpsrl_ppl as cp; cp.read_log('log.csv')"],
    "`cp.evaluate`, H = 20": ["-c", "import cpsrl_ppl as cp; cp.evaluate('log.csv', {0: 1}, horizon=20)"],
    "`cp.recommend`, H = 20": ["-c", "import cpsrl_ppl as cp; cp.recommend('log.csv', horizon=20)"],
    "`cp.recommend`, discount 0.99": ["-c", "import cpsrl_ppl as cp; cp.recommend('log.csv', discount=0.99)"],
    "`cpsrl fit`, H = 20": ["-m", "cpsrl_ppl", "fit", "log.csv", "--horizon", "20", "--out", "out", "--overwrite"],
}


def write_log(hub):
    rng = np.random.default_rng(0)
    states, actions = rng.integers(STATES, size=ROWS), rng.integers(4, size=ROWS)
    after, rewards = (states + rng.integers(1, 4, ROWS)) % STATES, rng.normal((states + actions) % 4 / 4)
    states[:hub], after[:hub] = 0, rng.integers(STATES, size=hub)
    log = pd.DataFrame({"state": states, "action": actions, "reward": rewards, "next_state": after})
    log.to_csv("log.csv", index=False)


def measure(arguments):
    """CPU seconds and peak GB."""
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    process = os.posix_spawn(sys.executable, [sys.executable, *arguments], os.environ, file_actions=quiet)
    _, status, usage = os.wait4(process, 0)
    if status:
        sys.exit(f"failed: {arguments}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def main():
    table("job", "CPU s", "with the hub", "peak GB", "with the hub")
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        for name, arguments in JOBS.items():
            results = []
            for hub in (0, HUB):
                write_log(hub)
                results.append(measure(arguments))
            row(name, *np.transpose(results).ravel().tolist())


if __name__ == "__main__":
    main()
