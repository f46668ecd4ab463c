"""A coordinator behind a service: throughput with the record on, latency during a refit, memory, and drift."""

import os
import tempfile
import time
from pathlib import Path

import numpy as np
from timing import gallery, row, table

import cpsrl_ppl as cp

S, A, H = 20, 5, 20
STATES = np.array([f"state {i}" for i in range(S)])
PRIOR = cp.priors.scale_free(S, A, state_names=STATES, action_names=[f"action {i}" for i in range(A)])


def throughput(folder, batch, pairs):
    """1,000 customers take turns. The CPU time includes the thread that refits."""
    rng, customers = np.random.default_rng(0), [f"customer {i}" for i in range(1000)]
    states, rewards = STATES[rng.integers(S, size=pairs + 1000)].tolist(), rng.normal(size=pairs).tolist()
    with cp.Coordinator(PRIOR, cp.Episodic(H), log=folder / f"{batch}.db", floor=0.01) as team:
        wall, cpu = time.perf_counter(), time.process_time()
        for i in range(0, pairs, batch):
            if batch == 1:
                team.report(team.decide(customers[i % 1000], states[i]).id, rewards[i], states[i + 1000])
            else:
                now, after = slice(i, i + batch), slice(i + batch, i + 2 * batch)
                team.report(team.decide(customers, states[now]).id, rewards[now], states[after])
        return pairs / (time.perf_counter() - wall), pairs / (time.process_time() - cpu)


def latency(folder):
    """A decision every 2 ms during the first refit by NUTS. The first version has already compiled the sampler."""
    with cp.Coordinator(gallery("hierarchical")["prior"], cp.Episodic(H), log=folder / "nuts.db") as team:
        states = team.space.states
        first, waits = team.decide(list(range(200)), states[0]), []
        team.report(first.id, np.zeros(200), states[0])
        start = time.perf_counter()
        while True:
            began = time.perf_counter()
            decision = team.decide(f"customer {len(waits)}", states[0])
            waits.append(time.perf_counter() - began)
            if decision.version > first[0].version:
                return time.perf_counter() - start, len(waits), *(1e3 * np.quantile(waits, [0.5, 0.99, 1]))
            assert len(waits) % 1000 or not team.health.error
            time.sleep(0.002)


def memory(folder):
    """Resident megabytes, on Linux. Each agent takes one step of its episode and is never seen again."""
    with cp.Coordinator(PRIOR, cp.Episodic(5), log=folder / "crowd.db") as team:
        for first in range(0, 10**6, 1000):
            decisions = team.decide([f"customer {i}" for i in range(first, first + 1000)], STATES[0])
            team.report(decisions.id, np.arange(1000) % 7, STATES[1])
            if first + 1000 in (100_000, 500_000, 10**6):
                yield int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20


def recovery(protocol, seed, by_labels):
    """20 agents; arms that pay 0.6 and 0.4 swap on day 100. The share on the better one on days 191 to 200."""
    prior, rng, zeros = cp.priors.dirichlet(1, 2, rewards="bernoulli"), np.random.default_rng(seed), np.zeros(20, int)
    team, shares = cp.Coordinator(prior, protocol, 20, seed, half_life=400, synchronous=True), []
    for day in range(200):
        decisions = team.decide(range(20), 0) if by_labels else None
        actions = np.array(decisions.action) if by_labels else team.act(zeros)
        rewards = 1.0 * (rng.random(20) < np.where(actions == (day >= 100), 0.6, 0.4))
        team.report(decisions.id, rewards) if by_labels else team.observe(zeros, actions, rewards, zeros)
        shares.append(actions.mean())
    return np.mean(shares[-10:])


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        table("decide and report", "pairs a second", "pairs a CPU second")
        row("singly", *throughput(folder, 1, 10_000))
        row("1,000 at a time", *throughput(folder, 1000, 200_000))
        table("refit, s", "decisions", "median, ms", "99th percentile, ms", "longest, ms")
        row(*latency(folder))
        table("MB after 100,000 agents", "500,000", "1,000,000")
        row(*memory(folder))
    table("recovery, mean of 20 seeds", "decide", "act")
    for protocol in (cp.Episodic(1), cp.Continuing()):
        row(protocol, *(np.mean([recovery(protocol, seed, way) for seed in range(20)]) for way in (True, False)))


if __name__ == "__main__":
    main()
