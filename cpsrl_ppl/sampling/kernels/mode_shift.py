"""A step from one known mode to another that keeps a chain's offset from it.

So it is accepted even where a mode is far from Gaussian in the coordinates in which the two are alike.
"""

import numpy as np
import scipy.special

from ..density import Chains, TemperedDensity
from .base import Kernel, Tuning

_EVEN = 0.3  # the share of proposals that ignore the modes' estimated masses


class ModeShift(Kernel):
    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, None]:
        if (modes := tuning.peaks) is None or (count := len(modes.means)) < 2:
            return chains, None
        chances = (1 - _EVEN) * scipy.special.softmax(modes.log_weights) + _EVEN / count
        here, there = modes.nearest(chains.position), rng.choice(count, len(chains.position), p=chances)
        position = chains.position.copy()
        position[:, : density.layout.continuous] += modes.means[there] - modes.means[here]
        movers = np.flatnonzero((here != there) & (modes.nearest(position) == there))  # can step back
        if not len(movers):
            return chains, None
        proposed, odds = density.chains_at(position[movers], beta), np.log(chances[here] / chances[there])[movers]
        return chains.accepting(movers, proposed, chains.potential[movers] - proposed.potential + odds, rng), None
