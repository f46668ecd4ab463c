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

_TRIES = 8  # in a funnel; elsewhere just one
_WIDE = 1.0  # a funnel has a log scale whose middle nine tenths span this much
_NECK = 0.2  # the share of its chains with the smallest scales


class Rescale(Kernel):
    def applies_to(self, layout: Layout) -> bool:
        return bool(layout.centred)

    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, None]:
        latents = density.model.latents
        assert latents is not None
        columns = latents.layout.columns_of(latents.layout.hyperparameters)
        for tried in range(_TRIES):
            movers, step = differences(chains.position, rng)
            step *= np.arange(step.shape[1]) == rng.choice(columns, (len(movers), 1))
            position, before, after = over_chains(density.model, latents.carried, chains.position[movers], step)
            proposed = density.chains_at(position, beta)
            with np.errstate(invalid="ignore"):  # a scale that overflows gives NaN, which is rejected
                log_ratio = chains.potential[movers] - proposed.potential + (after - before).sum(1)  # with the Jacobian
            chains = chains.accepting(movers, proposed, log_ratio, rng)
            if not (tried or _is_funnel(before)):
                break
        return chains, None


def in_neck(density: TemperedDensity, chains: Chains) -> np.ndarray:
    """The chains for which it does no harm if NUTS diverges, since `Rescale` takes them in and out.

    Only a funnel has any.
    """
    latents = density.model.latents
    if latents is None or not latents.layout.centred:
        return np.zeros(len(chains.position), bool)
    log_scales = over_chains(density.model, latents.carried, chains.position, 0 * chains.position)[1]
    return (log_scales.sum(1) < np.quantile(log_scales.sum(1), _NECK)) & _is_funnel(log_scales)


def _is_funnel(log_scales: np.ndarray) -> bool:
    low, high = np.quantile(log_scales, [0.05, 0.95], 0, method="nearest")
    return bool((high > low + _WIDE).any())
