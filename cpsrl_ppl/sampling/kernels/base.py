"""The contract for a kernel."""

from typing import ClassVar, NamedTuple

import numpy as np

from ...inference.layout import Layout
from ...runtime.arrays import Array
from ..density import Chains, TemperedDensity
from ..gaussians import Gaussians


class Tuning(NamedTuple):
    """What the sampler has learnt of the density's shape."""

    factor: np.ndarray  # a root of its covariance, as a matrix or a diagonal, stacked on its inverse
    step_size: float
    modes: Gaussians | None = None  # a proposal that covers every mode, if several are known
    steps: int = 0  # the length of every trajectory, or 0 to stop each at its U-turn
    stragglers: int = 0  # how many chains of a cohort may have their trajectories cut short
    peaks: Gaussians | None = None  # with `modes`: just one component for each


class TrajectoryInfo(NamedTuple):
    """For each chain, from a kernel that follows the gradient. The sampler tunes the step size by it."""

    accepted: Array  # the acceptance probabilities of its steps, summed
    steps: Array
    diverged: Array
    depth: Array
    energy: Array

    @property
    def acceptance(self) -> float:
        taken = self.steps > 0
        return float(np.nan_to_num(self.accepted[taken] / self.steps[taken]).sum() / max(taken.sum(), 1))


class Kernel:
    # If False, it runs only in a stage's first move, and in the extra moves of chains that are slow to mix.
    in_every_move: ClassVar[bool] = True

    def applies_to(self, layout: Layout) -> bool:
        """Whether positions with this layout have coordinates for it to move."""
        return layout.continuous > 0

    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, TrajectoryInfo | None]:
        """On the host, one transition of the chains."""
        raise NotImplementedError
