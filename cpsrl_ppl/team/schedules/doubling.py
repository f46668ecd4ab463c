"""The schedule of the paper's Algorithm 2."""

from ...runtime.arrays import Array
from .base import Schedule, grown


class Doubling(Schedule):
    """An epoch ends when some pair's pooled visits have doubled."""

    def visit_limits(self, visits: Array) -> Array:
        return grown(visits, 2.0)
