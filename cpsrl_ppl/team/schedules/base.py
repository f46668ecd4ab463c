"""The contract for a schedule."""

import numpy as np

from ...runtime.arrays import Array, array_module


class Schedule:
    """At the start of an epoch, says what will end it. This base class sets no limit.

    The methods get NumPy arrays from the live runner and traced ones from the compiled runner.
    """

    def visit_limits(self, visits: Array) -> Array | None:
        """From the pooled visits `[S, A]` so far: the epoch ends once any pair's visits reach its limit."""
        return None

    def max_length(self, time: Array, last_length: Array) -> Array | None:
        """The most joint steps that the epoch may last, given when it starts and how long the last one was."""
        return None

    def most_epochs(self, pairs: int, agents: Array, steps: Array) -> Array:
        """On the host, for reports: a bound on the number of epochs in this many steps."""
        return steps + 0 * agents


def grown(visits: Array, factor: float) -> Array:
    """Limits at `factor` times these visits, and at least one visit more."""
    xp = array_module(visits)
    return xp.maximum(xp.ceil(factor * visits).astype(np.int64), visits + 1)
