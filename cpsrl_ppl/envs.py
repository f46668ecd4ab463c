"""Benchmark MDPs."""

from typing import Any

import numpy as np
import numpyro.distributions as dist

from .runtime.checks import whole_number
from .spec.mdp import MDP
from .spec.support import Support, require_room_for_rows

__all__ = [
    "bipolar_chain",
    "chain",
    "deep_sea",
    "double_loop",
    "parallel_chains",
    "random_mdp",
    "river_swim",
    "wet_chicken",
]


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


def bipolar_chain(states: int = 100, seed: int = 0) -> MDP:
    """From the middle of a line, each step costs 1; a coin decides which end pays `states` and which costs that much.

    An agent that keeps changing its mind reaches neither (Dimakopoulou and Van Roy 2018). Their horizon is 150.
    Their prior is `cp.priors.one_of([bipolar_chain(seed=0), bipolar_chain(seed=1)])`, the two sides of the coin.
    """
    last = whole_number("states", states, 4) - 1
    prize = states * np.random.default_rng(whole_number("seed", seed, 0)).choice([-1, 1])
    rewards = -np.ones((states, 2))
    rewards[1, 0], rewards[last - 1, 1] = -prize, prize
    edges = [(s, a, s + 2 * a - 1, 1.0) for s in range(1, last) for a in range(2)]
    ends = np.isin(np.arange(states), (0, last))
    return _from_edges(edges, rewards, start=states // 2, terminal=ends, action_names=("left", "right"))


def parallel_chains(chains: int = 10, length: int = 5, seed: int = 0) -> MDP:
    """Choose one of several one-way chains, whose last step alone pays, with a mean from N(0, 100 + its number).

    A team that shares one policy tries one chain at a time (Dimakopoulou and Van Roy 2018). The horizon is `length`.
    """
    inner = whole_number("length", length, 2) - 1
    end = 1 + whole_number("chains", chains) * inner
    edges = [(0, chain, 1 + chain * inner, 1.0) for chain in range(chains)]
    edges += [(s, 0, s + 1 if s % inner else end, 1.0) for s in range(1, end)]
    means, allowed = np.zeros((end + 1, chains)), np.zeros((end + 1, chains), bool)
    spreads = np.sqrt(101 + np.arange(chains))
    means[inner:end:inner, 0] = np.random.default_rng(whole_number("seed", seed, 0)).normal(0, spreads)
    allowed[0] = allowed[:, 0] = True
    rewards = dist.Normal(means, np.where(means != 0, 1.0, 1e-12))
    return _from_edges(edges, rewards, start=0, allowed=allowed, terminal=np.arange(end + 1) == end)


def chain(states: int = 5, slip: float = 0.2) -> MDP:
    """Go on for nothing, and stay at the far end for 10; or go back to the start for 2 (Strens 2000).

    With the probability `slip`, an action has the other's effect. Rewards are paid on transitions.
    """
    S = whole_number("states", states, 2)
    if not 0 <= slip <= 1:
        raise ValueError(f"slip must be a probability, not {slip}")
    require_room_for_rows((S, 2, S))
    rows, rewards = np.zeros((2, S, 2, S))
    rows[np.arange(S), :, np.minimum(np.arange(S) + 1, S - 1)], rows[..., 0] = (1 - slip, slip), (slip, 1 - slip)
    rewards[..., 0], rewards[-1, :, -1] = 2, 10
    return MDP(rows, rewards, np.arange(S) == 0, action_names=("forward", "back"))


def double_loop() -> MDP:
    """Two loops of five steps meet at the start (Dearden, Friedman and Russell 1998).

    Action 0 enters one that pays 1 whatever is done next. The other pays 2, but needs action 1 until its last step.
    """
    edges = [(s, a, (s + 1) % 5, 1.0) for s in range(1, 5) for a in range(2)]
    edges += [(s, a, (s + 1) % 9 * a, 1.0) for s in range(5, 9) for a in range(2)]
    rewards = np.zeros((9, 2))
    rewards[4], rewards[8] = 1, 2
    return _from_edges([(0, 0, 1, 1.0), (0, 1, 5, 1.0), *edges], rewards, start=0)


def wet_chicken() -> MDP:
    """A canoe earns its distance x down a river of 5 by 5, and starts again if it goes over the waterfall at x = 5.

    The current is 0.6 y, and turbulence adds up to 3.5 - 0.6 y either way (Hans and Udluft 2009).
    State 5x + y is (x, y).
    """
    moves = {"drift": (0, 0), "hold": (-1, 0), "paddle back": (-2, 0), "left": (0, -1), "right": (0, 1)}
    rows = np.zeros((25, len(moves), 25))
    for state, (x, y) in enumerate(np.ndindex(5, 5)):
        for action, (dx, dy) in enumerate(moves.values()):
            centre, reach = x + dx + 0.6 * y, 3.5 - 0.6 * y
            below = ((np.arange(5) + 0.5 - centre + reach) / (2 * reach)).clip(0, 1)
            rows[state, action, np.clip(y + dy, 0, 4) :: 5] = np.diff(below, prepend=0)
            rows[state, action, 0] += 1 - below[-1]
    return MDP(rows, np.broadcast_to(np.arange(25.0) // 5, rows.shape), np.arange(25) == 0, action_names=list(moves))


def random_mdp(states: int = 10, actions: int = 5, concentration: float = 1.0, seed: int = 0) -> MDP:
    """Dirichlet rows, and known rewards that are uniform between 0 and 1."""
    shape = whole_number("states", states), whole_number("actions", actions)
    if not 0 < concentration < np.inf:
        raise ValueError(f"concentration must be positive, not {concentration}")
    require_room_for_rows((*shape, states))
    rng = np.random.default_rng(whole_number("seed", seed, 0))
    return MDP(rng.dirichlet(np.full(states, concentration), shape), rng.random(shape))


def _from_edges(edges: list[tuple[int, int, int, float]], rewards: Any, start: int, **options: Any) -> MDP:
    *cells, chance = (np.array(column) for column in zip(*edges, strict=True))
    S, A = rewards.shape if isinstance(rewards, np.ndarray) else rewards.batch_shape
    support = Support.from_edges(S, A, cells)
    rows = np.zeros(support.shape)
    rows[cells[0], cells[1], support.slots(*cells)] = chance
    return MDP(rows, rewards, np.arange(S) == start, support=support, **options)
