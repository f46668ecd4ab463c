"""Whether a population of chains has mixed, judged across the chains so that a few moves are enough to tell."""

from typing import NamedTuple

import numpy as np
import scipy.special

from ..inference.draws import sampled_sites
from ..inference.latents import Latents
from .density import Chains

_FAR = 20.0  # a difference in log density that chance does not explain


class Mixing(NamedTuple):
    start_correlation: float  # the largest rank correlation between where the chains started and where they are
    settled: bool  # that correlation is no more than noise
    drifting: bool  # the population as a whole has moved, so it was not at the target when it started
    worst: int  # the coordinate with that correlation; -1 is the potential
    of_potential: float  # the potential's own correlation


def mixing(start: Chains, end: Chains, continuous: int) -> Mixing:
    """The coordinates from `continuous` on are discrete, and may rightly stand still."""
    before, after = (np.column_stack([chains.position, chains.potential]) for chains in (start, end))
    count, columns = before.shape
    ranks = _ranks(np.hstack([before.T, after.T])).T / (2 * count)
    shift, spread = ranks[count:] - ranks[:count], ranks.var(0)
    correlation = np.where(spread > 0, 1 - (shift**2).mean(0) / np.maximum(2 * spread, 1e-300), 1)
    # A discrete coordinate counts by how much it varies, since one that is all but certain seldom changes. So does
    # the potential, which is constant under a uniform density. Ranks without ties have a variance of 1/12.
    correlation[continuous:] *= np.minimum(24 * spread[continuous:], 1)
    noise = np.sqrt(2 * np.log(columns) / count)  # the expected largest of this many null correlations
    settled = correlation.max() <= 0.1 + noise and correlation[:-1].mean() <= 0.15
    error = np.sqrt(spread * (1 / count + 1 / len(np.unique(start.potential))))
    drifting = (abs(shift.mean(0)) > (2 + np.sqrt(2 * np.log(columns))) * error).any()
    # Ranks hide a few stragglers. At the target, chains would climb to far higher potentials as often as they fall.
    fall = start.potential - end.potential
    if continuous < columns - 1:
        far = _FAR + 8 * np.ptp(np.percentile([start.potential, end.potential], [25, 75], axis=1), axis=0).min()
        drifting |= fall.max() > far > -fall.min()
    worst = int(correlation.argmax())
    largest, worst = max(correlation[worst], 0), worst if worst < columns - 1 else -1
    return Mixing(largest, bool(settled), drifting, worst, correlation[-1])


def count_distinct(positions: np.ndarray) -> int:
    return len({row.tobytes() for row in positions})


def _ranks(rows: np.ndarray) -> np.ndarray:
    """How many entries of its row are less than each."""
    rows = np.ascontiguousarray(rows)
    order, ranks = rows.argsort() + rows.shape[1] * np.arange(len(rows))[:, None], np.empty(rows.size)
    ascending = rows.ravel()[order]
    is_first = ascending != np.roll(ascending, 1, 1)
    ranks[order] = np.maximum.accumulate(is_first * np.arange(rows.shape[1]), 1)
    return ranks.reshape(rows.shape)


def r_hat_of_sites(latents: Latents, positions: np.ndarray) -> float:
    """The largest R-hat of any entry of a sampled site, from `positions[chains, draws, dimension]`."""
    values = np.hstack(list(sampled_sites(latents, np.concatenate(positions)).values()))
    return r_hat(values.reshape(*positions.shape[:2], -1).astype(float))


def r_hat(draws: np.ndarray) -> float:
    """The largest rank-normalised split R-hat of `draws[chains, draws, quantities]` (Vehtari et al. 2021).

    It equals ArviZ's, which would take seconds to import. Quantities that never vary are left out.
    """

    def of_ranks(halves: np.ndarray) -> np.ndarray:
        chains, length, _ = halves.shape
        rows = halves.reshape(chains * length, -1).T
        ranks = (_ranks(rows) + chains * length + 1 - _ranks(-rows)).T.reshape(halves.shape) / 2  # ties share theirs
        scores = scipy.special.ndtri((ranks - 3 / 8) / (chains * length + 1 / 4))
        return np.sqrt(scores.mean(1).var(0, ddof=1) / scores.var(1, ddof=1).mean(0) + (length - 1) / length)

    half, varying = draws.shape[1] // 2, draws[..., np.ptp(draws, axis=(0, 1)) > 0]
    if half < 2 or not varying.size:
        return np.nan if half < 2 else 1.0
    halves = np.concatenate([varying[:, :half], varying[:, -half:]])
    with np.errstate(all="ignore"):
        return float(np.fmax(of_ranks(halves), of_ranks(abs(halves - np.median(halves, (0, 1))))).max())
