"""How much the outcome of each action varies, where some actions have few rows or have not yet shown a rare outcome."""

from typing import NamedTuple, Self

import numpy as np

from .rows import Rows


class Noise(NamedTuple):
    """Each pair's variance borrows from its state's, and that from the whole log's.

    The borrowed part weighs as many rows as the outcomes' kurtosis, which is 3 for Normal noise and 200 for clicks at
    a rate of 1 in 200: about the number of rows that it takes to see what makes up the variance.
    """

    means: np.ndarray  # [S, A]
    residuals: np.ndarray  # of the rows
    variance: np.ndarray  # [S, A]
    state_variance: np.ndarray  # [S, 1]
    own_share: np.ndarray  # [S, A]: the weight in `variance` of each of the pair's own squared residuals
    borrowed: np.ndarray  # [S, A]: the part of `variance` that comes from the state
    skewness: float
    kurtosis: float

    @classmethod
    def of(cls, rows: Rows, outcomes: np.ndarray) -> Self:
        outcomes = outcomes - outcomes[0]  # so that equal outcomes leave no rounding
        means = rows.total(outcomes) / rows.visits.clip(1)
        residuals = outcomes - means.ravel()[rows.pairs]
        squares, freedom = rows.total(residuals**2), (rows.visits - 1).clip(0)
        standard = residuals / (np.sqrt(squares.sum() / len(rows)) or 1)
        cubes = standard * standard * standard
        weight = max(cubes @ standard / len(rows), 3)
        overall = (squares.sum() + outcomes.var()) / (freedom.sum() + 1)
        by_state = (squares.sum(-1, keepdims=True) + weight * overall) / (freedom.sum(-1, keepdims=True) + weight)
        own_share = 1 / (freedom + weight)
        borrowed = own_share * weight * by_state
        variance = own_share * squares + borrowed
        return cls(means, residuals, variance, by_state, own_share, borrowed, cubes.mean(), weight)


def design_effect(rows: Rows, residuals: np.ndarray) -> float:
    """By what factor comparisons of actions are noisier than if each row were a unit of its own; at least 1.

    A unit that keeps to one action adds noise to them, but one whose actions vary is its own control.
    """
    if rows.units is None or not residuals.any():
        return 1.0
    A, shares = rows.shape[1], rows.shares
    norms = (shares**2).sum(-1)
    apart = residuals**2 @ (1 - 2 * shares.ravel()[rows.pairs] + norms[rows.states])
    cells, cell = np.unique(rows.units * np.int64(shares.size) + rows.pairs, return_inverse=True)
    by_action, pairs = np.bincount(cell, residuals), cells % shares.size
    begins = np.diff(cells // A, prepend=-1) > 0
    group = begins.cumsum() - 1
    by_state = np.bincount(group, by_action)
    together = by_action @ (by_action - 2 * shares.ravel()[pairs] * by_state[group])
    together += by_state**2 @ norms[pairs[begins] // A]
    return max(together / apart, 1.0) if apart > 0 else 1.0
