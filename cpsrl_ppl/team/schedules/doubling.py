"""The schedule of the paper's Algorithm 2."""

import numpy as np

from ...runtime.arrays import Array
from .base import Schedule, grown


class Doubling(Schedule):
    """An epoch ends when some pair's pooled visits have doubled."""

    def visit_limits(self, visits: Array) -> Array:
        return grown(visits, 2.0)

    def most_epochs(self, pairs: int, agents: Array, steps: Array) -> Array:
        """A pair with N visits has ended at most log2(1 + 2N) epochs, and their sum is largest for even visits."""
        return 1 + pairs * np.log2(1 + 2.0 * agents * steps / pairs)
