"""The contract for a kernel."""

from typing import ClassVar, NamedTuple

import numpy as np

from ...runtime.arrays import Array
from ..density import Chains, TemperedDensity


class Tuning(NamedTuple):
    """What the sampler has learnt of the density's shape."""

    factor: np.ndarray  # a root of its covariance, as a matrix or a diagonal, stacked on its inverse
    step_size: float


class TrajectoryInfo(NamedTuple):
    """For each chain, from a kernel that follows the gradient. The sampler tunes the step size by it."""

    accepted: Array  # the acceptance probabilities of its steps, summed
    steps: Array
    diverged: Array
    depth: Array

    @property
    def acceptance(self) -> float:
        taken = self.steps > 0
        return float(np.nan_to_num(self.accepted[taken] / self.steps[taken]).sum() / max(taken.sum(), 1))


class Kernel:
    # If False, it runs only in a stage's first move, and in the extra moves of chains that are slow to mix.
    in_every_move: ClassVar[bool] = True

    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, TrajectoryInfo | None]:
        """On the host, one transition of the chains."""
        raise NotImplementedError
