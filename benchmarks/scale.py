"""How time and memory grow with agents, steps, edges and cores."""

import functools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor

import baseline
import networkx as nx
import numpy as np
from timing import cold_and_warm, peak_megabytes, row, seconds, table

import cpsrl_ppl as cp


def warm(prior, protocol, **settings):
    return cold_and_warm(functools.partial(cp.simulate, prior, protocol, **{"replications": 8} | settings))[1]


def ring(states):
    support = cp.Support.from_graph(nx.circulant_graph(states, [1, 2]), actions=3)
    return cp.priors.dirichlet(states, 3, support=support)


def large_team(agents):
    run = functools.partial(cp.simulate, cp.priors.dirichlet(100, 10), cp.Episodic(20), agents=agents, episodes=2)
    return seconds(run), peak_megabytes()


def lone_run(cores, S, A, agents):
    """Seconds for one replication, in a process that has only this many cores."""
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:cores])
    return warm(cp.priors.dirichlet(S, A), cp.Episodic(20), agents=agents, episodes=30, replications=1)


def in_a_fresh_process(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as fresh:
        return fresh.submit(function, *arguments).result()


def main():
    table("agents at S, A, H = 100, 10, 20", "two episodes, cold, s", "peak MB")
    for agents in (100, 10_000):
        row(agents, *in_a_fresh_process(large_team, agents))

    table("one replication at S, A, agents", "on one core, s", "on all", "ratio")
    for case in [(20, 5, 128), (20, 5, 1024), (100, 10, 32)]:
        one, every = (in_a_fresh_process(lone_run, cores, *case) for cores in (1, None))
        row(", ".join(map(str, case)), one, every, one / every)

    table("ten times the", "from", "time grows by")
    dense, episodic = cp.priors.dirichlet(20, 5), cp.Episodic(20)
    growths = {
        "agents": (100, lambda n: warm(dense, episodic, agents=n, episodes=10)),
        "steps": (10_000, lambda steps: warm(dense, cp.Continuing(), agents=16, steps=steps)),
        "edges": (12_000, lambda edges: warm(ring(edges // 12), episodic, agents=16, episodes=5)),
    }
    for name, (size, time) in growths.items():
        row(name, size, time(10 * size) / time(size))

    table("Taxi, H = 200, 16 agents", "ms per agent-episode", "dense NumPy", "ratio")
    taxi = cp.MDP.from_gymnasium("Taxi-v4")
    prior = cp.priors.like(taxi, 1.0, "normal", known_support=True)
    ours = warm(prior, cp.Episodic(200), agents=16, episodes=5, env=taxi) / (16 * 5 * 8)
    dense_taxi = (taxi.transitions, taxi.mean_rewards, taxi.initial)
    theirs = seconds(lambda: baseline.episodic(np.random.default_rng(0), dense_taxi, 16, 200, 1)) / 16
    row("declared support", 1e3 * ours, 1e3 * theirs, theirs / ours)


if __name__ == "__main__":
    main()
