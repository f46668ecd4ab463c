"""What any strategy must do, as a test that its author can run."""

import numpy as np

from .. import priors
from ..spec.mdp import MDP
from ..team.protocols import Continuing, Episodic, TeamProtocol
from ..team.strategies import strategy_of
from ..team.strategies.base import Strategy
from .simulate import simulate

_STEPS = 6000


def _trap() -> MDP:
    """A small sure reward tempts, a large one lies two steps off, and a masked action would pay most of all."""
    transitions = np.array(
        [
            [[1, 0, 0, 0], [0.2, 0.8, 0, 0], [0, 0, 0, 0]],
            [[1, 0, 0, 0], [0.1, 0.1, 0.8, 0], [0, 0, 0, 1]],
            [[0, 1, 0, 0], [0, 0.1, 0.8, 0.1], [0, 0, 0, 0]],
            [[0, 0, 0, 0], [0, 0, 0, 0], [0, 0, 0, 0]],
        ]
    )
    rewards = [[0.1, 0, 9], [0, 0, 0.1], [0, 1, 9], [0, 0, 0]]
    return MDP(transitions, rewards, [1, 0, 0, 0], transitions.any(-1), terminal=[False, False, False, True])


def check_strategy(strategy: str | Strategy, protocols: tuple[TeamProtocol, ...] = (Episodic(6), Continuing())) -> None:
    """Raise AssertionError, with the reason, unless the strategy keeps to the rules and learns a small MDP."""
    strategy, env = strategy_of(strategy), _trap()
    for protocol in protocols:
        runs = [
            simulate(priors.like(env), protocol, agents=n, steps=_STEPS, env=env, strategy=strategy, replications=4)
            for n in (32, [3, 32])
        ]
        regret = runs[0].regret
        early, middle, end = regret.sel(step=[_STEPS // 50, _STEPS // 2, _STEPS], method="nearest").mean("replication")
        faults = {
            "plays an action that is not allowed": not np.isfinite(regret).all(),
            "does not give the same run for the same seed": not np.array_equal(regret, runs[1].regret.sel(agents=32)),
            "does not learn: its regret grows as fast late as early": (end - middle) / 25 > early / 2,
        }
        for fault, found in faults.items():
            if found:
                raise AssertionError(f"under {protocol}, strategy {strategy.label} {fault}")
