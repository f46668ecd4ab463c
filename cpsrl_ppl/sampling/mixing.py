"""Whether a population of chains has mixed, judged across the chains so that a few moves are enough to tell."""

from typing import NamedTuple

import numpy as np

from .density import Chains


class Mixing(NamedTuple):
    start_correlation: float  # the largest rank correlation between where the chains started and where they are
    settled: bool  # that correlation is no more than noise
    drifting: bool  # the population as a whole has moved, so it was not at the target when it started
    worst: int  # the coordinate with that correlation; -1 is the potential

    @property
    def r_hat(self) -> float:
        """R-hat between groups of chains that share a start, which explains `start_correlation`² of the variance."""
        return float(1 / np.sqrt(max(1 - self.start_correlation**2, 1e-12)))


def mixing(start: Chains, end: Chains) -> Mixing:
    before, after = (np.column_stack([chains.position, chains.potential]) for chains in (start, end))
    count, columns = before.shape
    pooled = np.concatenate([before, after])
    order = np.sort(pooled, axis=0)
    ranks = np.column_stack([np.searchsorted(order[:, i], pooled[:, i]) for i in range(columns)]) / len(pooled)
    shift, spread = ranks[count:] - ranks[:count], ranks.var(0)
    correlation = np.where(spread > 0, 1 - (shift**2).mean(0) / np.maximum(2 * spread, 1e-300), 1)
    # A constant potential, as under a uniform density, says nothing about mixing.
    correlation[-1] *= spread[-1] > 0
    noise = np.sqrt(2 * np.log(columns) / count)  # the expected largest of this many null correlations
    settled = correlation.max() <= 0.1 + noise and correlation[:-1].mean() <= 0.15
    error = np.sqrt(spread * (1 / count + 1 / len(np.unique(start.potential))))
    drifting = (abs(shift.mean(0)) > (2 + np.sqrt(2 * np.log(columns))) * error).any()
    worst = int(correlation.argmax())
    return Mixing(max(correlation[worst], 0), bool(settled), drifting, worst if worst < columns - 1 else -1)
