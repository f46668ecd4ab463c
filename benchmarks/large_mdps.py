"""`cp.plan` for average reward in large MDPs that value iteration cannot solve, in CPU seconds once compiled.

python benchmarks/large_mdps.py [NAME ...]
"""

import sys
import time

import numpy as np
from timing import row, table

import cpsrl_ppl as cp


def from_lists(targets, chances, rewards):
    """From next states and their chances `[S, A, K]`, in which a state may be listed twice."""
    S, A, _ = targets.shape
    s, a, _ = np.indices(targets.shape).reshape(3, -1)
    support = cp.Support.from_edges(S, A, (s, a, targets.ravel()))
    rows = np.zeros(support.shape)
    np.add.at(rows, (s, a, support.slots(s, a, targets.ravel())), np.broadcast_to(chances, targets.shape).ravel())
    return cp.MDP(rows, rewards, support=support)


def cycle(S, rng):
    """Step on by one state or two."""
    return from_lists((np.arange(S)[:, None, None] + [[1], [2]]) % S, 1.0, rng.random((S, 2)))


def corridor(S, rng):
    """Walk to either end, and stay there. The better end is far from most states."""
    targets = np.arange(S)[:, None, None] + np.array([[-1, 0], [1, 0]])
    targets[0], targets[-1] = 0, S - 1
    return from_lists(targets, [0.9, 0.1], np.vstack([[0.5, 0.5], np.zeros((S - 2, 2)), [1, 1]]))


def river(S, rng):
    return cp.envs.river_swim(S)


def classes(S, rng):
    """Half the states form cycles of five. The others lead anywhere."""
    targets, s = rng.integers(S, size=(S, 2, 2)), np.arange(S // 10 * 5)
    targets[s] = (s - s % 5 + (s + 1) % 5)[:, None, None]
    return from_lists(targets, 0.5, rng.random((S, 2)))


def escapes(S, rng):
    """Cycles of five, each of which leaks into the next once in 10³⁰ steps."""
    s = np.arange(S)
    targets = np.stack([s - s % 5 + (s + 1) % 5, (s + 5) % S], -1)[:, None].repeat(2, 1)
    return from_lists(targets, [1, 1e-30], rng.random((S, 2)))


def tangle(S, rng):
    """Two closed random graphs, and a third that leads to both."""
    part = np.arange(S)[:, None, None] % 3
    targets = 3 * rng.integers(S // 3, size=(S, 2, 3)) + part
    targets = np.where((part == 2) & (rng.random(targets.shape) < 0.01), rng.integers(S, size=targets.shape), targets)
    return from_lists(targets, 1 / 3, rng.random((S, 2)) + part[..., 0])


def grid(S, rng, slip=0.2):
    """Four moves that may slip sideways, random rewards, and two corners that are never left."""
    side = round(S**0.5)
    places = np.stack(np.divmod(np.arange(side**2), side), -1)[:, None, None]
    moves = np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])[(np.arange(4)[:, None] + [0, 1, 3]) % 4]
    targets, rewards = (places + moves).clip(0, side - 1) @ [side, 1], rng.random((side**2, 4))
    targets[0], targets[-1], rewards[0], rewards[-1] = 0, side**2 - 1, 1.5, 2
    return from_lists(targets, [1 - slip, slip / 2, slip / 2], rewards)


def dense(S, rng):
    """As the tangle, with full rows."""
    part = np.arange(S) % 3
    rows = rng.random((S, 2, S)) * np.where(part[:, None] == part, 1, 1e-3 * (part[:, None] == 2))[:, None]
    return cp.MDP(rows / rows.sum(-1, keepdims=True), rng.random((S, 2)) + part[:, None])


def cpu_seconds(mdp):
    cp.plan(cp.MDP(mdp.rows, 0 * mdp.mean_rewards, support=mdp.support))  # only compiles
    start = time.process_time()
    cp.plan(mdp)
    return time.process_time() - start


def main():
    table("MDP", "states", "edges", "CPU s", "with a tenth of the edges", "ratio")
    for make in (cycle, corridor, river, classes, escapes, tangle, grid, dense):
        if make.__name__ in sys.argv[1:] or not sys.argv[1:]:
            small, big = (make(S, np.random.default_rng(0)) for S in ((648, 2048) if make is dense else (10**4, 10**5)))
            less, more = cpu_seconds(small), cpu_seconds(big)
            row(make.__name__, f"{len(big.initial):,}", f"{np.count_nonzero(big.rows):,}", more, less, more / less)


if __name__ == "__main__":
    main()
