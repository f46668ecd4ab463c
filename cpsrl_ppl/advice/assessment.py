"""What a policy is worth, and how much more than today's."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri

from .bayesian import Bayesian
from .doubly_robust import DoublyRobust, doubly_robust
from .influence import Influence
from .optimism import Optimism
from .problem import Problem
from .tabular import Policy, probabilities, with_column
from .uncertainty import Estimate, Spread, levels

_DRAWS = 2000
_ROUNDING = 1e-9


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
    robust = None if rows.probabilities is None else doubly_robust(problem, influences, value, uplift, bounds)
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
