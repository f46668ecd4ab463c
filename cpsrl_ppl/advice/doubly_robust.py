"""A second opinion, from the probabilities with which the logged actions were chosen."""

from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .bayesian import Bayesian
from .influence import Influence
from .noise import Noise
from .problem import Problem
from .uncertainty import Estimate, centred_scores, excess_of_units

_DISAGREEMENT = ndtri(0.995)  # standard errors, which chance exceeds once in 100
_FALSE_ALARMS = 5e-4  # on each side, of the further test
_ROUNDING = 1e-9


class DoublyRobust(NamedTuple):
    """The model's estimates, corrected by its errors on the rows, weighted by the logged probabilities."""

    value: float
    interval: tuple[float, float]
    uplift: float
    uplift_interval: tuple[float, float]
    disagrees: bool  # with the model's uplift, beyond chance; or outcomes follow the probabilities


def doubly_robust(
    problem: Problem, influences: tuple[Influence, ...], value: Estimate, uplift: Estimate, bounds: tuple[float, float]
) -> DoublyRobust:
    """The model weighs a row by how often its action was taken in its state; this, by the row's own probability."""
    rows, own, todays = problem.rows, influences[0], influences[1]
    reweighted = own._replace(chosen=own.chosen * rows.shares.ravel()[rows.pairs] / rows.probabilities)
    results = []
    for estimate, plain, robust in ((value, own, reweighted), (uplift, influences[2], reweighted.beyond(todays))):
        correction = float((robust.chosen + robust.kept).sum())
        before, after = centred_scores(plain, rows), centred_scores(robust, rows)
        # The default model's estimate shares the noise of the plain scores, whereas a prior's need not.
        apart = _variance(after if isinstance(problem.model, Bayesian) else after - before, problem)
        variance = max(estimate.draws.var() + _variance(after, problem) - _variance(before, problem), apart)
        errors = np.sqrt(max(variance, estimate.draws.var())) * ndtri(np.array([0.05, 0.95]))
        results.append((estimate.value + correction, estimate.value + correction + errors))
    disagrees = abs(correction) > _DISAGREEMENT * np.sqrt(apart) + _ROUNDING * rows.rewards.std()
    disagrees |= _follow_the_probabilities(problem, own)
    (robust_value, interval), (robust_uplift, uplift_interval) = results
    low, high = interval.clip(*bounds).tolist()
    return DoublyRobust(
        float(robust_value), (low, high), float(robust_uplift), tuple(uplift_interval.tolist()), bool(disagrees)
    )


def _follow_the_probabilities(problem: Problem, influence: Influence) -> bool:
    """Whether some pair's outcomes rise or fall with its logged probability, which means a cause outside the state.

    Reweighting alone misses that if some units could never get the policy's action, as with rules of eligibility.
    """
    rows = problem.rows.finished
    assert rows.probabilities is not None
    noise = Noise.of(rows, problem.criterion.gamma * influence.later)
    offsets = rows.probabilities - (rows.total(rows.probabilities) / rows.visits.clip(1)).ravel()[rows.pairs]
    scores, spread = offsets * noise.residuals, rows.total(offsets**2)
    tested = (spread > _ROUNDING) & (noise.variance > 0) & influence.use[:, :-1].any(-1, keepdims=True)
    if not tested.any() or not scores.any():
        return False
    variance = np.maximum(rows.total(scores**2), noise.variance * spread)
    variance *= 1 + excess_of_units(scores, rows)[0] / (scores @ scores)
    return bool((rows.total(scores)[tested] ** 2 / variance[tested]).max() > ndtri(_FALSE_ALARMS / tested.sum()) ** 2)


def _variance(scores: np.ndarray, problem: Problem) -> float:
    return scores @ scores + excess_of_units(scores, problem.rows)[0]
