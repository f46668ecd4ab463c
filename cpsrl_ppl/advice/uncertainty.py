"""From the influence of each row to an interval."""

from typing import NamedTuple, Self

import numpy as np
from scipy.special import stdtrit

from .influence import Influence
from .noise import Noise
from .rows import Rows
from .starts import Starts
from .tabular import Tabular

_MOST_SKEWNESS = 0.75
_FEWEST_DEGREES = 2


class Estimate(NamedTuple):
    value: float
    draws: np.ndarray  # equally likely values

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90%."""
        low, high = np.quantile(self.draws, [0.05, 0.95])
        return float(low), float(high)


class Spread(NamedTuple):
    """The sampling variance of an estimate, by its sources."""

    rows: float  # if every row were independent
    shares: float  # the part of that which comes from not knowing today's mix of actions exactly
    starts: float
    units: float  # what the likeness of a unit's rows adds
    unknown: float  # from states and actions that the log says little or nothing about
    degrees: float  # of freedom
    third_moment: float

    @classmethod
    def of(cls, influence: Influence, mdp: Tabular, rows: Rows, starts: Starts) -> Self:
        whole, scores = rows.finished, centred_scores(influence, rows)
        noise = Noise.of(whole, mdp.criterion.gamma * influence.later)
        use, count, squares = influence.by_action(rows.shares) * (rows.visits > 0), rows.visits.clip(1), scores**2
        borrowing = (count * noise.own_share * rows.total(squares) + use**2 * noise.borrowed / count).sum()
        by_rows = max(borrowing, squares.sum())
        by_starts = (influence.starts**2 / np.where(starts.counts > 0, starts.counts, 1)).sum()
        by_units, units = excess_of_units(scores, rows, influence.starts, starts)
        unknown = _unknown(influence, mdp, rows)
        total = by_rows + by_starts + by_units + unknown
        shares = (np.array([by_rows, by_units]) / (total or 1)) ** 2
        of_rows = max(len(rows) - int(np.count_nonzero(rows.visits)), 1) * 2 / (noise.kurtosis - 1)
        degrees = 1 / (shares @ [1 / of_rows, 1 / max(units - 1, 1)] + 1e-9)  # Satterthwaite's
        third = noise.skewness * (use**3 * noise.variance**1.5 / count**2).sum()
        return cls(
            by_rows,
            _of_shares(influence, mdp, rows),
            by_starts,
            by_units,
            unknown,
            max(degrees, _FEWEST_DEGREES),
            third,
        )

    @property
    def variance(self) -> float:
        return self.rows + self.starts + self.units + self.unknown

    def errors(self, count: int, more: float = 0.0) -> np.ndarray:
        """Quantiles of the truth less the estimate, with `more` variance.

        Skewed rewards stretch the side of the rare outcome, as a log more often holds too few of those than too many.
        """
        error, t = np.sqrt(max(self.variance + more, 0)), stdtrit(self.degrees, levels(count))
        skewness = np.clip(self.third_moment / error**3, -_MOST_SKEWNESS, _MOST_SKEWNESS) if error**3 else 0.0
        return error * t * (1 + (skewness * t / 2).clip(0, 1))


def levels(count: int) -> np.ndarray:
    """Of evenly spaced quantiles."""
    return (np.arange(count) + 0.5) / count


def centred_scores(influence: Influence, rows: Rows) -> np.ndarray:
    """Without what the model's own misfit adds to all the rows of a pair, or of a state."""
    by_pair = rows.total(influence.chosen) / rows.visits.clip(1)
    by_state = rows.total(influence.kept).sum(-1) / rows.visits.sum(-1).clip(1)
    return influence.chosen - by_pair.ravel()[rows.pairs] + influence.kept - by_state[rows.states]


def excess_of_units(
    scores: np.ndarray, rows: Rows, start_scores: np.ndarray | None = None, starts: Starts | None = None
) -> tuple[float, int]:
    """How much larger the variance of a sum of scores is between units than between rows; and the number of units."""
    if rows.units is None:
        return 0.0, 0
    units, apart = rows.units, scores @ scores
    if start_scores is not None and starts and starts.units is not None:
        units, scores = np.append(units, starts.units), np.append(scores, start_scores)
        apart += start_scores @ start_scores
    totals, count = np.bincount(units, scores), int(np.count_nonzero(np.bincount(units)))
    return max(totals @ totals * count / max(count - 1, 1) - apart, 0.0), count


def _of_shares(influence: Influence, mdp: Tabular, rows: Rows) -> float:
    q = mdp.action_values(influence.later)
    between = (rows.shares * (q[:, :-1] - q[:, -1:]) ** 2).sum(-1)
    return influence.use[:, -1] ** 2 @ (between / rows.visits.sum(-1).clip(1))


def _unknown(influence: Influence, mdp: Tabular, rows: Rows) -> float:
    """An untried action may differ from today's as much as any tried one. A state that was never seen to lead
    elsewhere may pay as differently as states do, though the more rows confirm it, the less likely that is."""
    whole, use = rows.finished, influence.use
    acted, tried, playing = whole.visits.any(-1), whole.visits > 0, np.diff(mdp.rows.indptr)[:: use.shape[1]] > 0
    q = mdp.action_values(influence.later)
    largest_gain = max(abs(q[:, :-1] - q[:, -1:]).max(), rows.rewards.std())
    untried = abs(use[:, :-1][~tried & acted[:, None]]).sum()
    stays = tried & (whole.total(1.0 * (whole.next_states != whole.states)) == 0)
    stuck = abs(use[playing & ~acted].sum(-1)).sum()
    stuck += abs(influence.by_action(rows.shares) / (1 + whole.visits))[stays].sum()
    return (untried * largest_gain) ** 2 + stuck**2 * mdp.rewards[acted, -1].var()
