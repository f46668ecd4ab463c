"""The cost of the live loop: `act` plus `observe` between replans, plans, and a save."""

import tempfile
import time
from pathlib import Path

import numpy as np

import cpsrl_ppl as cp

S, A = 20, 5


def seconds(action):
    start = time.perf_counter()
    action()
    return time.perf_counter() - start


def warmed(protocol, agents, terminal=None):
    """A team with enough behind it that no count doubles while it is timed."""
    counts = np.full((S, A, S), 10**7) * (1 if terminal is None else ~terminal[:, None, None])
    prior = cp.priors.dirichlet(S, A, terminal=terminal)
    team = cp.Coordinator(prior, protocol, agents, experience=cp.Experience.from_counts(counts))
    team.observe(*np.zeros((4, 20_000), int))
    team.act(np.zeros(agents, int))
    return team


def step_costs(team, calls):
    rng = np.random.default_rng(0)
    states, rewards = rng.integers(S - 1, size=(calls + 1, team.agents)), rng.normal(size=(calls, team.agents))
    costs, start = [], time.process_time()
    for now, paid, after in zip(states, rewards, states[1:], strict=False):
        costs.append(seconds(lambda: team.observe(now, team.act(now), paid, after)))  # noqa: B023
    assert team.epochs == 1
    return np.median(costs), np.mean(costs), (time.process_time() - start) / calls


def main():
    print(f"act plus observe, S={S}, A={A}: median, mean and mean CPU time, in microseconds")
    for name, protocol, terminal in (
        ("continuing", cp.Continuing(), None),
        ("episodic, with a terminal state", cp.Episodic(2001), np.arange(S) == S - 1),
    ):
        for agents in (1, 1000):
            costs = step_costs(warmed(protocol, agents, terminal), 2000)
            print(f"  {name}, {agents:,} at once:", *(f"{1e6 * cost:.0f}" for cost in costs))

    team = warmed(cp.Episodic(20), 1000)

    def new_episode():
        team.observe(0, 0, 0.0, 0, agents=0, truncated=True)
        team.act(0, agents=0)

    def new_episodes():
        team.reset()
        team.act(np.zeros(team.agents, int))

    with tempfile.TemporaryDirectory() as folder:
        actions = {"a new episode for one": new_episode, "a new episode for all": new_episodes}
        for name, action in (actions | {"a save": lambda: team.save(Path(folder, "t"))}).items():
            print(f"{name}, H=20, team of 1,000: {1e3 * np.median([seconds(action) for _ in range(21)]):.1f} ms")


if __name__ == "__main__":
    main()
