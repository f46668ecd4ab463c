"""Differential evolution (ter Braak 2006), which can carry a chain from one mode to another that chains occupy."""

import numpy as np

from ..density import Chains, TemperedDensity
from .base import Kernel, Tuning


class DifferenceJump(Kernel):
    """Half the chains propose a step by the difference between two chains of the other half."""

    in_every_move = False

    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, None]:
        movers, step = differences(chains.position, rng)
        step[:, density.layout.continuous :] = 0
        proposed = density.chains_at(chains.position[movers] + step, beta)
        return chains.accepting(movers, proposed, chains.potential[movers] - proposed.potential, rng), None


def differences(position: np.ndarray, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """A random half of the chains, and for each a step that is as likely as its reverse."""
    movers, guides = rng.permutation(len(position)).reshape(2, -1)
    return movers, np.subtract(*position[guides[rng.integers(len(guides), size=(2, len(movers)))]])
