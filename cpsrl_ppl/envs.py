"""Benchmark MDPs."""

from typing import Any

import numpy as np

from .core.checks import whole_number
from .core.mdp import MDP
from .core.support import Support

__all__ = ["deep_sea", "random_mdp", "river_swim"]


def river_swim(states: int = 6) -> MDP:
    """Drift left for a pittance, or swim right against the current (Osband, Russo and Van Roy 2013)."""
    last = whole_number("states", states, 2) - 1
    edges = [(s, 0, max(s - 1, 0), 1.0) for s in range(states)]
    edges += [(s, 1, s + move, p) for s in range(1, last) for move, p in ((-1, 0.05), (0, 0.6), (1, 0.35))]
    edges += [(0, 1, 0, 0.4), (0, 1, 1, 0.6), (last, 1, last - 1, 0.4), (last, 1, last, 0.6)]
    rewards = np.zeros((states, 2))
    rewards[0, 0], rewards[last, 1] = 0.005, 1
    return _from_edges(edges, rewards, start=0, action_names=("left", "right"))


def deep_sea(size: int = 6, seed: int = 0) -> MDP:
    """Sink one row a step; only going right every time, at 0.01 / size a step, finds the treasure of 1.

    Which action goes right is random in each cell (Osband et al. 2019). Play it with a horizon of `size`.
    """
    cells = [(row, column) for row in range(whole_number("size", size)) for column in range(row + 1)]
    index, end = {cell: i for i, cell in enumerate(cells)}, len(cells)
    right = np.random.default_rng(whole_number("seed", seed, 0)).integers(2, size=end)
    edges = [
        (s, a, index.get((row + 1, column + 1 if a == right[s] else max(column - 1, 0)), end), 1.0)
        for s, (row, column) in enumerate(cells)
        for a in range(2)
    ]
    rewards = np.zeros((end + 1, 2))
    rewards[np.arange(end), right] = -0.01 / size
    rewards[end - 1, right[-1]] += 1
    names = [*(f"{row},{column}" for row, column in cells), "end"]
    return _from_edges(edges, rewards, start=0, terminal=np.arange(end + 1) == end, state_names=names)


def random_mdp(states: int = 10, actions: int = 5, concentration: float = 1.0, seed: int = 0) -> MDP:
    """Dirichlet rows, and known rewards that are uniform between 0 and 1."""
    shape = whole_number("states", states), whole_number("actions", actions)
    if not 0 < concentration < np.inf:
        raise ValueError(f"concentration must be positive, not {concentration}")
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    return MDP(rng.dirichlet(np.full(states, concentration), shape), rng.random(shape))


def _from_edges(edges: list[tuple[int, int, int, float]], rewards: Any, start: int, **options: Any) -> MDP:
    *cells, chance = (np.array(column) for column in zip(*edges, strict=True))
    S, A = rewards.shape if isinstance(rewards, np.ndarray) else rewards.batch_shape
    support = Support.from_edges(S, A, cells)
    rows = np.zeros(support.shape)
    rows[cells[0], cells[1], support.slots(*cells)] = chance
    return MDP(rows, rewards, np.arange(S) == start, support=support, **options)
