"""Thompson sampling with dynamic episodes (Ouyang et al. 2017)."""

import numpy as np

from ...runtime.arrays import Array
from .doubling import Doubling


class TSDE(Doubling):
    """An epoch also ends once it is one step longer than the last."""

    def max_length(self, time: Array, last_length: Array) -> Array:
        return last_length + 1

    def most_epochs(self, pairs: int, agents: Array, steps: Array) -> Array:
        """With M epochs from doubling, there are at most √(2MT) in all (their Lemma 1)."""
        return np.sqrt(2 * super().most_epochs(pairs, agents, steps) * steps)
