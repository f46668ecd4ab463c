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
        position = chains.position
        movers, guides = rng.permutation(len(position)).reshape(2, -1)
        step = np.subtract(*position[guides[rng.integers(len(guides), size=(2, len(movers)))]])
        step[:, density.layout.continuous :] = 0
        proposed = density.chains_at(position[movers] + step, beta)
        return chains.accepting(movers, proposed, chains.potential[movers] - proposed.potential, rng), None
