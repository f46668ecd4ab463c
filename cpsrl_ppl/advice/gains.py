"""Whether the choice of action matters in a log as a whole, and by how much."""

from typing import NamedTuple

import numpy as np
from scipy.special import chdtrc

from .rows import Rows

_SPREADS = np.logspace(-4, 2, 49)  # of true gains, as multiples of a plausible one
_FAINT = 0.82  # gains are faint if they raise the log likelihood by less than this: a one-sided test at 10%
_MOOT_ODDS, _MOOT_P_VALUE = 4, 0.3  # past either of these, faint gains are taken to be none
_TELLING, _FEWEST = 40, 5  # rows: of each pair, for the test of ranks; in all, for any change


class Gains(NamedTuple):
    """What a log says about the spread of the true gains."""

    variance: float  # the one that pulls a typical gain by its posterior mean, as a multiple of a plausible one
    are_faint: bool  # no spread fits clearly better than none
    favour_none: bool  # by the Bayes factor


def spread_of_gains(squares: np.ndarray, noise: np.ndarray, freedom: float) -> Gains:
    """Under a half-Cauchy prior. `freedom` is the share of the gains that are free, as a state's average to 0."""
    variances = (np.append(0, _SPREADS) / 2) ** 2
    fit = np.array([-freedom / 2 * (np.log1p(each / noise) + squares / (each + noise)).sum() for each in variances])
    prior, best = _SPREADS / (1 + _SPREADS**2), fit[1:].max()
    weights = prior / prior.sum() * np.exp(fit[1:] - best)
    typical, odds = np.median(noise), np.exp(min(fit[0] - best, 50)) / weights.sum()
    believed, doubted = (weights @ (part / (variances[1:] + typical)) for part in (variances[1:], typical))
    return Gains(typical * believed / doubted, best - fit[0] < _FAINT, odds > _MOOT_ODDS)


def look_alike(rows: Rows, inflation: float) -> bool:
    """Whether the actions' rewards do, by Kruskal and Wallis's test. Ranks see what a few huge rewards would hide."""
    _, which, counts = np.unique(rows.rewards, return_inverse=True, return_counts=True)
    telling = len(rows) - counts.max()  # rows with another reward than the commonest
    if telling < _TELLING * np.count_nonzero(rows.visits):  # too few for the test to see a difference
        return bool(telling < _FEWEST)
    ranks, size = (counts.cumsum() - counts / 2)[which], rows.visits.sum(-1)
    ranks -= (rows.total(ranks).sum(-1) / size.clip(1))[rows.states]
    total, between = rows.total(ranks**2).sum(-1), (rows.total(ranks) ** 2 / rows.visits.clip(1)).sum(-1)
    varies = total > 0
    degrees = (np.count_nonzero(rows.visits[varies], axis=-1) - 1).sum()
    statistic = (size[varies] - 1) @ (between[varies] / total[varies]) / inflation
    return not degrees or chdtrc(degrees, statistic) > _MOOT_P_VALUE
