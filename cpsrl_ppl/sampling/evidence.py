"""The normalising constant of the posterior that some chains hold, by bridge sampling (Meng and Wong 1996)."""

import math

import numpy as np
import scipy.special

from .base import Evidence
from .density import Chains, TemperedDensity
from .gaussians import Gaussians
from .metric import Metric

_ITERATIONS = 50


def bridge(
    density: TemperedDensity,
    chains: Chains,
    metric: Metric,
    modes: Gaussians | None,
    count: int,
    rng: np.random.Generator,
) -> Evidence:
    """The proposal is fitted to half the chains, and compared with the other half and `count` draws of its own."""
    layout, (guides, judges) = density.layout, map(chains.take, rng.permutation(len(chains.potential)).reshape(2, -1))
    points = np.concatenate([judges.position, np.tile(judges.position[0], (count, 1))])
    draws, log_proposal = points[len(judges.potential) :], np.zeros(len(points))
    if layout.continuous:
        proposal = Gaussians.fitted(guides, metric.adapted(guides).factor())
        proposal = proposal.joined_by(modes, 0.8) if modes else proposal
        draws[:, : layout.continuous] = proposal.sample(count, rng)
        log_proposal += proposal.log_prob(points)
    for column in range(layout.gibbs.start, layout.size):  # each on its own, by its frequencies
        values = np.unique(chains.position[:, column])
        shares = (guides.position[:, column, None] == values).sum(0) + 0.5
        draws[:, column] = rng.choice(values, count, p=shares / shares.sum())
        log_proposal += np.log(shares / shares.sum())[np.searchsorted(values, points[:, column])]
    ratios = -np.concatenate([judges.potential, density.chains_at(draws, 1.0).potential]) - log_proposal
    held, proposed = np.split(ratios, [len(judges.potential)])

    value, odds = float(np.median(held)), np.log(len(held) / count)
    for _ in range(_ITERATIONS):
        theirs, ours = scipy.special.log_expit(proposed - value + odds), scipy.special.log_expit(value - held - odds)
        if not np.isfinite(step := np.logaddexp.reduce(theirs) - np.logaddexp.reduce(ours)):
            return Evidence(value, np.inf)
        value += step
        if abs(step) < 1e-6:
            break
    # With no overlap between the two sets of points, the formula for the error would saturate, and mislead.
    if np.exp(theirs).sum() < 3:
        return Evidence(value, np.inf)
    terms = (np.exp(each - each.max()) for each in (theirs, ours))
    return Evidence(value, math.sqrt(sum(each.var() / each.mean() ** 2 / len(each) for each in terms)))
