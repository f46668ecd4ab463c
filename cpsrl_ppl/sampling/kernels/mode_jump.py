"""An independence proposal from the modes that are known, which gives each its right share of the chains."""

import numpy as np

from ..density import Chains, TemperedDensity
from .base import Kernel, Tuning


class ModeJump(Kernel):
    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, None]:
        if tuning.modes is None:
            return chains, None
        position = chains.position.copy()
        position[:, : density.layout.continuous] = tuning.modes.sample(len(position), rng)
        proposed = density.chains_at(position, beta)
        old, new = (-each.potential - tuning.modes.log_prob(each.position) for each in (chains, proposed))
        return chains.accepting(np.arange(len(position)), proposed, new - old, rng), None
