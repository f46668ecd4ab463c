"""A move along a funnel, as if its sites were not centred (interweaving: Yu and Meng 2011).

Where the data cannot keep a scale from zero, the sites under it crowd together, and NUTS neither enters nor leaves
that neck. This move changes a hyperparameter and keeps their standard scores, which is as easy there as anywhere.
"""

import numpy as np

from ...inference.layout import Layout
from ..density import Chains, TemperedDensity
from ..hardware import over_chains
from .base import Kernel, Tuning
from .jump import differences

_TRIES = 8
_NECK = 0.2  # the share of the chains with the smallest scales


class Rescale(Kernel):
    def applies_to(self, layout: Layout) -> bool:
        return bool(layout.centred)

    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, None]:
        latents = density.model.latents
        assert latents is not None
        columns = np.flatnonzero(np.isin(latents.layout.labels, latents.layout.hyperparameters))
        for _ in range(_TRIES):
            movers, step = differences(chains.position, rng)
            step *= np.arange(step.shape[1]) == rng.choice(columns, (len(movers), 1))
            position, before, after = over_chains(density.model, latents.carried, chains.position[movers], step)
            proposed = density.chains_at(position, beta)
            log_ratio = chains.potential[movers] - proposed.potential + after - before  # the last two are the Jacobian
            chains = chains.accepting(movers, proposed, log_ratio, rng)
        return chains, None


def in_neck(density: TemperedDensity, chains: Chains) -> np.ndarray:
    """The chains for which it does no harm if NUTS diverges, since `Rescale` takes them in and out."""
    latents = density.model.latents
    if latents is None or not latents.layout.centred:
        return np.zeros(len(chains.position), bool)
    log_scales = over_chains(density.model, latents.carried, chains.position, 0 * chains.position)[1]
    return log_scales < np.quantile(log_scales, _NECK)
