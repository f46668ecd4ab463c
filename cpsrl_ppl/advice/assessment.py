"""What a policy is worth, and how much more than today's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .bayesian import Bayesian
from .influence import Influence
from .noise import Noise
from .optimism import Optimism
from .problem import Problem
from .tabular import Policy, probabilities, with_column
from .uncertainty import Spread, centred_scores, excess_of_units, levels

_DISAGREEMENT = ndtri(0.995)  # standard errors, which chance exceeds once in 100
_FALSE_ALARMS = 5e-4  # on each side, of the further test
_DRAWS = 2000
_ROUNDING = 1e-9


class Estimate(NamedTuple):
    value: float
    draws: np.ndarray  # equally likely values

    @property
    def interval(self) -> tuple[float, float]:
        """The central 90%."""
        low, high = np.quantile(self.draws, [0.05, 0.95])
        return float(low), float(high)


class DoublyRobust(NamedTuple):
    """The model's estimates, corrected by its errors on the rows, weighted by the logged probabilities."""

    value: float
    interval: tuple[float, float]
    uplift: float
    uplift_interval: tuple[float, float]
    disagrees: bool  # with the model's uplift, by more than chance would once in 100


class Assessment(NamedTuple):
    policy: Estimate
    today: Estimate
    uplift: Estimate
    doubly_robust: DoublyRobust | None
    use: np.ndarray  # [S, A + 1]: the weight that the criterion puts on each choice, under the policy
    design_effect: float  # how many times larger the value's variance is for units than for independent rows


def assess(problem: Problem, policy: Policy, optimism: Optimism) -> Assessment:
    model, rows, starts = problem.model, problem.rows, problem.starts
    own, todays = (Influence.of(model.mdp, each, rows, starts) for each in (policy, model.mdp.as_today))
    influences = own, todays, own.beyond(todays)
    spreads = [Spread.of(each, model.mdp, rows, starts) for each in influences]
    bounds, departures = _bounds(problem), abs(influences[2].by_action(model.today))
    if isinstance(model, Bayesian):
        draws = [model.value_draws(action_probabilities(each, model.today)) for each in (policy, model.mdp.as_today)]
        bounds = min(bounds[0], np.min(draws)), max(bounds[1], np.max(draws))
        value, today, uplift = _from_draws([*draws, draws[0] - draws[1]], spreads, optimism)
    else:
        value, today, uplift = _from_rows(problem, policy, own.use, spreads, optimism)
    value, today = (Estimate(float(np.clip(each.value, *bounds)), each.draws.clip(*bounds)) for each in (value, today))
    if departures.sum() <= _ROUNDING * own.use.sum():  # it never leaves today's path
        value, uplift = today, Estimate(0.0, np.zeros_like(uplift.draws))
    robust = None if rows.probabilities is None else _doubly_robust(problem, influences, value, uplift, bounds)
    design_effect = 1 + spreads[0].units / (spreads[0].rows + spreads[0].starts or 1)
    return Assessment(value, today, uplift, robust, own.use, design_effect)


def action_probabilities(policy: Policy, today: np.ndarray) -> np.ndarray:
    """`[T, S, A]`, with today's policy spelt out."""
    rules = (probabilities(policy, stage, today.shape[1] + 1) for stage in range(len(policy)))
    return np.stack([rule[:, :-1] + rule[:, -1:] * today for rule in rules])


def _from_rows(
    problem: Problem, policy: Policy, use: np.ndarray, spreads: list[Spread], optimism: Optimism
) -> list[Estimate]:
    """The policy's value, today's and the uplift, under the default model.

    A chosen policy has two fair estimates. Taking the optimism off its plain value assumes little, but is noisy where
    the gains are faint. Its value with each gain pulled towards 0 is steady, but assumes that gains are alike. They are
    averaged. The first weighs as much as the chosen gains were trusted, or up to half if it contradicts the second.
    """
    mdp, initial = problem.model.mdp, problem.space.initial
    plain, today = mdp.value(policy, initial), mdp.value(mdp.as_today, initial)
    trust = np.broadcast_to(optimism.trust, problem.space.shape)
    pulled = replace(mdp, trust=with_column(trust, 1)).value(policy, initial)
    noisiness = (use[:, :-1] * (1 - problem.rows.shares)) ** 2 / problem.rows.visits.clip(1)
    weight = np.average(trust, weights=noisiness) if noisiness.any() else 1.0
    noise, saved = optimism.noise(spreads[2].variance), (1 - weight) * spreads[2].rows
    # A gain that was chosen with caution may be all luck, but is not expected to be a loss.
    corrected = plain - min(optimism.amount, max(plain - today, 0))
    if (gap := (corrected - pulled) ** 2) > spreads[2].variance:
        weight = max(weight, (1 - spreads[2].variance / gap) / 2)

    def averaged(spread: Spread, base: float, least: float) -> Estimate:
        first, second, count = corrected - base, pulled - base, round(weight * _DRAWS)
        steady = spread.errors(_DRAWS - count, -min(saved, max(spread.variance - least, 0)))
        draws = np.append(first + spread.errors(count, noise), second + steady)
        return Estimate(weight * first + (1 - weight) * second, np.sort(draws))

    todays = Estimate(today, today + spreads[1].errors(_DRAWS))
    return [averaged(spreads[0], 0, spreads[1].variance), todays, averaged(spreads[2], today, 0)]


def _from_draws(draws: list[np.ndarray], spreads: list[Spread], optimism: Optimism) -> list[Estimate]:
    """The same from posterior draws. Those take rows as independent, and starts and today's mix as known."""
    estimates = []
    for each, spread, bias in zip(draws, spreads, (optimism, Optimism(), optimism), strict=True):
        mean, variance = each.mean(), each.var()
        wanted = variance * (1 + spread.units / (spread.rows or np.inf)) + spread.starts + spread.shares
        wanted += bias.noise(draws[2].var())
        shape = (each - mean) / np.sqrt(variance) if wanted < 4 * variance else ndtri(levels(_DRAWS))
        estimates.append(Estimate(float(mean - bias.amount), mean - bias.amount + np.sqrt(wanted) * shape))
    return estimates


def _bounds(problem: Problem) -> tuple[float, float]:
    """On any value. The lowest or highest reward is a limit only if it recurs, as the 0 of clicks and revenue does."""
    rewards, length = problem.rows.rewards, problem.criterion.length
    low, high = (
        extreme if np.count_nonzero(rewards == extreme) > len(rewards) ** 0.5 else other
        for extreme, other in ((rewards.min(), -np.inf), (rewards.max(), np.inf))
    )
    if np.isin(rewards, (0, 1)).all():
        low, high = 0, 1
    if problem.space.terminal.any():
        return min(low * length, 0), max(high * length, 0)
    return low * length, high * length


def _doubly_robust(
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
