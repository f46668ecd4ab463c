"""Many states at concentration 1/S, with no declared support: stick-breaking beside dense draws, in ms."""

import functools

import baseline
import numpy as np
from timing import cold_and_warm, row, seconds, table

import cpsrl_ppl as cp

ACTIONS, HORIZON, AGENTS, REPLICATIONS = 5, 20, 16, 2


def ours(states, concentration, episodes):
    prior = cp.priors.dirichlet(states, ACTIONS, concentration)
    settings = {"agents": AGENTS, "episodes": episodes, "replications": REPLICATIONS}
    cold, warm = cold_and_warm(functools.partial(cp.simulate, prior, cp.Episodic(HORIZON), **settings), 1)
    return cold, 1e3 * warm / (AGENTS * episodes * REPLICATIONS)


def compare(states, episodes):
    even, rng = np.full(states, 1 / states), np.random.default_rng(0)
    cold, listed = ours(states, even, episodes)
    _, dense = ours(states, even * np.linspace(1, 1 + 1e-9, states), episodes)  # all but the same, and not even
    mdp = baseline.random_mdp(rng, states, ACTIONS, 1 / states)
    theirs = 1e3 * seconds(lambda: baseline.episodic(rng, mdp, 4, HORIZON, 2, 1 / states)) / 8
    row(states, cold, listed, dense, dense / listed, theirs, theirs / listed)


if __name__ == "__main__":
    table("S", "first call, s", "ms per agent-episode", "with dense draws", "ratio", "NumPy", "ratio")
    for size in (100, 500, 2000):
        compare(size, 10)
