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
        step = position[rng.choice(guides, len(movers))] - position[rng.choice(guides, len(movers))]
        proposed = density.chains_at(position[movers] + step, beta)
        accept = rng.standard_exponential(len(movers)) > proposed.potential - chains.potential[movers]
        accept &= np.isfinite(proposed.gradient).all(-1)
        moved = Chains(*(part.copy() for part in chains))
        for part, new in zip(moved, proposed, strict=True):
            part[movers[accept]] = new[accept]
        return moved, None
