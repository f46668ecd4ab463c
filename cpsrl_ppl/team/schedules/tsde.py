"""Thompson sampling with dynamic episodes (Ouyang et al. 2017)."""

from ...runtime.arrays import Array
from .doubling import Doubling


class TSDE(Doubling):
    """An epoch also ends once it is one step longer than the last."""

    def max_length(self, time: Array, last_length: Array) -> Array:
        return last_length + 1
