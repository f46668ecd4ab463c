"""Predictive checks: could this experience have come from the prior, and from the posterior?

Each draw replays every pair as often as it was visited. A pair's score is how far its data lie from the centre of
the replays, in units of the distance that nine in ten replays stay within. The surprise is that of the sum of the
scores or of the largest, whichever is greater. The real data count as one more replay throughout, so the rank of their
surprise is a p-value. Data that lie closer to the centre than expected are no surprise, so a vague prior passes.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import xarray as xr
from scipy.special import rel_entr

from ..spec.statistics import Statistics
from .marginals import PAYMENTS, Marginals, PosteriorParticles

_BLOCKS = 9  # 531 replays, so the least p-value is just under 0.002
_MATERIAL = 0.1  # the least relative excess that counts: over many pairs, even a trivial one is significant
_NEGLIGIBLE = 1e-9


class _Statistic(NamedTuple):
    """Row 0 is the real data, and the others are replays."""

    name: str
    distance: np.ndarray  # [1 + D, M]
    shown: np.ndarray  # [1 + D, M]: the number that a reader can compare
    slots: np.ndarray | None = None  # [M]: the transition whose share is shown


def predictive_checks(posterior: PosteriorParticles, experience: Statistics, rng: np.random.Generator) -> xr.Dataset:
    """Scores and p-values for the prior and the posterior; empty without data. Large MDPs use a sample of pairs."""
    model, size = posterior.model, posterior.max_pairs
    visited, A = np.flatnonzero(experience.visits), model.space.shape[1]
    if not len(visited):
        return xr.Dataset()
    pairs = np.sort(rng.permutation(visited)[:size])
    prior = posterior.before_data(64 * _BLOCKS, rng)
    tables = []
    for belief in (prior, posterior):
        drawn = belief.at(np.resize(pairs, size), rng, _BLOCKS)
        statistics = list(_statistics(drawn, experience, np.resize(pairs, size), rng))
        scored = [_scored(each, model.space.support.successors, np.divmod(pairs, A)) for each in statistics]
        tables.append(xr.concat(scored, "statistic").assign_coords(statistic=[each.name for each in statistics]))
    labels = {"belief": ["prior", "posterior"], "state": ("pair", pairs // A), "action": ("pair", pairs % A)}
    result = xr.concat(tables, "belief").assign_coords(labels)
    return result.assign(visits=("pair", np.ravel(experience.visits)[pairs])).assign_attrs(visited=len(visited))


def _statistics(
    drawn: Marginals, experience: Statistics, pairs: np.ndarray, rng: np.random.Generator
) -> Iterator[_Statistic]:
    where = np.divmod(pairs, experience.visits.shape[1])
    visits, centre = experience.visits[where], drawn.rows.mean(0)
    shares = (
        np.concatenate([experience.transition_counts[where][None], rng.multinomial(visits, drawn.rows)])
        / visits[:, None]
    )
    divergence = rel_entr(shares, np.maximum(centre, 1e-300))
    slots = divergence[0].argmax(-1)
    distance = np.sqrt(divergence.sum(-1).clip(0) + _NEGLIGIBLE)
    yield _Statistic("transitions", distance, shares[:, np.arange(len(pairs)), slots], slots)

    if drawn.paid is None or not (seen := experience.rewards) or not seen.count[where].any():
        return
    # A replay simulates only a few rewards, and scales their mean's error to that of a mean of `count` rewards.
    count = seen.count[where]
    few = count.clip(1, PAYMENTS)
    errors = np.where(np.arange(PAYMENTS)[:, None] < few, drawn.paid - drawn.means[:, None], 0).sum(1)
    means = np.vstack([seen.mean[where], drawn.means + errors / np.sqrt(few * count.clip(1))])
    yield _Statistic("mean reward", abs(means - np.median(means, 0)) * (count > 0), means)

    if drawn.noise is not None:
        freedom = (count - 1).clip(1)
        squares = np.vstack([seen.sum_sq_dev[where], drawn.noise**2 * rng.chisquare(freedom, drawn.noise.shape)])
        spread = np.sqrt(squares / freedom)
        yield _Statistic("reward noise", spread * (count > 1), spread)


def _scored(statistic: _Statistic, successors: np.ndarray, where: tuple[np.ndarray, np.ndarray]) -> xr.Dataset:
    used = slice(len(where[0]))
    distance, shown = statistic.distance[:, used], statistic.shown[:, used]
    # Where most replays hit the centre exactly, as those of a near-certain transition do, the mean sets the unit.
    unit = np.maximum(np.quantile(distance, 0.9, axis=0), distance.mean(0))
    scores = distance / np.where(unit > 0, unit, 1)
    surprise = np.maximum(_standardised(scores.sum(-1)), _standardised(scores.max(-1)))
    low, high = np.quantile(shown[1:], [0.05, 0.95], axis=0)
    targets = np.full(len(unit), -1) if statistic.slots is None else successors[*where, statistic.slots[used]]
    by_pair = {"score": scores[0], "observed": shown[0], "low": low, "high": high, "next_state": targets}
    return xr.Dataset(
        {name: ("pair", values) for name, values in by_pair.items()}
        | {"p_value": np.mean(surprise >= surprise[0] - _NEGLIGIBLE), "surprise": surprise[0]}
        | {"replayed": ("level", np.quantile(surprise[1:], [0.05, 0.95, 1]))},
        {"level": [0.05, 0.95, 1]},
    )


def _standardised(values: np.ndarray) -> np.ndarray:
    """Rescale so that the median is 0, and 1 is the larger of the 95th percentile and (1 + _MATERIAL) medians."""
    middle, high = np.quantile(values, [0.5, 0.95])
    return (values - middle) / (max(high - middle, _MATERIAL * middle) or 1)
