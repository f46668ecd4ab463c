"""The prior of `train`, for an environment of which only the spaces are known.

It is Dirichlet rows and Normal-Gamma rewards, over the observations and one terminal state. Its three scales are
fitted to the experience as that grows (empirical Bayes), because no fixed ones suit both a slippery lake and a taxi.
"""

import numpy as np
from scipy.special import digamma

from ..ppl.tracing import PriorFunction
from ..runtime.limits import require_memory
from ..spec.experience import Experience
from .conjugate import dirichlet

_LEAST_NOISE = 0.02  # of the range of the rewards


class AdaptivePrior:
    def __init__(self, observations: int, actions: int) -> None:
        require_memory(
            100.0 * min(observations + 1, 10**30) ** 2 * min(actions, 10**30),
            f"the default prior over {observations:,} observations and {actions:,} actions",
            "give a prior that declares its support, or coarsen the spaces",
        )
        self.shape = observations + 1, actions
        self.range = np.zeros(2)  # of 0 and the rewards seen
        self.fitted_width, self.steps, self.fitted_steps = 0.0, 0, 0

    def is_outdated(self, rewards: np.ndarray) -> bool:
        """Note these new rewards. Has their range grown by a quarter since the last fit, or the experience doubled?"""
        self._cover(rewards)
        self.steps += len(rewards)
        return float(np.ptp(self.range)) > 1.25 * self.fitted_width or self.steps >= max(2 * self.fitted_steps, 256)

    def fitted(self, seen: Experience | None) -> PriorFunction:
        """The prior with its scales fitted to `seen`. While all rewards are 0, any reward scale plans alike."""
        concentration, spread = 1.0, 0.0
        if isinstance(seen, Experience) and (paid := seen.rewards):
            self._cover(paid.mean)
            concentration, self.steps = _concentration(seen), int(seen.visits.sum())
            spread = np.sqrt(paid.sum_sq_dev.sum() / max((paid.count - 1).clip(0).sum(), 1))
        self.fitted_width, self.fitted_steps = float(np.ptp(self.range)), self.steps
        (S, A), width = self.shape, self.fitted_width or 1.0
        playing = np.arange(S) < S - 1
        return dirichlet(
            S,
            A,
            concentration / S,
            "normal-gamma",
            reward_scale=width,
            noise=max(spread, _LEAST_NOISE * width),
            initial=playing / playing.sum(),
            terminal=~playing,
        )

    def _cover(self, rewards: np.ndarray) -> None:
        self.range[:] = rewards.min(initial=self.range[0]), rewards.max(initial=self.range[1])


def _concentration(seen: Experience) -> float:
    """The total concentration c at which rows would be expected to show as many next states as they have shown.

    Visit i > 1 of a row finds a new next state with probability c / (c + i - 1). One pseudo-count keeps c
    above zero in a deterministic world.
    """
    tried = seen.visits > 0
    finds, visits, c = (seen.transition_counts > 0).sum() - tried.sum(), seen.visits[tried], 1.0
    for _ in range(50):
        c = (1 + finds) / (1 + (digamma(c + visits) - digamma(c + 1)).sum())
    return c
