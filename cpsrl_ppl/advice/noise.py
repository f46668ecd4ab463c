"""How much the outcome of each action varies, where some actions have few rows or have not yet shown a rare outcome."""

from typing import NamedTuple, Self

import numpy as np

from .rows import Rows

_VAST = 1e8  # times the variance of the rewards


class Noise(NamedTuple):
    """Each pair's variance borrows from its state's, and that from the whole log's.

    The borrowed part weighs as many rows as the outcomes' kurtosis, which is 3 for Normal noise and 200 for clicks at
    a rate of 1 in 200: about the number of rows that it takes to see what makes up the variance.
    """

    means: np.ndarray  # [S, A]
    residuals: np.ndarray  # of the rows
    variance: np.ndarray  # [S, A]
    state_variance: np.ndarray  # [S, 1]
    log_variance: np.ndarray  # [S, 1]: that of all states of its kind
    later_variance: np.ndarray  # [S, 1]: the same for the value of the next state, whatever the action
    own_share: np.ndarray  # [S, A]: the weight in `variance` of each of the pair's own squared residuals
    borrowed: np.ndarray  # [S, A]: the part of `variance` that comes from the state
    skewness: float
    kurtosis: float

    @classmethod
    def of(cls, rows: Rows, onward: np.ndarray) -> Self:
        """An outcome is a row's reward plus `onward[S]` at its next state."""
        rewards, later = rows.rewards - rows.rewards[0], _within_states(rows, onward[rows.next_states])
        outcomes = rewards + later
        means = rows.total(outcomes) / rows.visits.clip(1)
        residuals = outcomes - means.ravel()[rows.pairs]
        squares, freedom = rows.total(residuals**2), (rows.visits - 1).clip(0)
        # Under average reward, a step that decides which long run follows varies on a scale of its own.
        later_squares = rows.total(later**2).sum(-1)
        kind = 1 * (later_squares > _VAST * rewards.var() * rows.visits.sum(-1))

        def over_kind(by_state: np.ndarray) -> np.ndarray:
            return np.bincount(kind, by_state)[kind, None]

        counts = over_kind(rows.visits.sum(-1)).clip(1)
        spread = np.sqrt(over_kind(squares.sum(-1)) / counts)[rows.states, 0]
        standard = residuals / np.where(spread > 0, spread, 1)
        cubes = standard * standard * standard
        weight = max(cubes @ standard / len(rows), 3)
        later_variance = over_kind(later_squares) / counts
        overall = (over_kind(squares.sum(-1)) + rewards.var() + later_variance) / (over_kind(freedom.sum(-1)) + 1)
        by_state = (squares.sum(-1, keepdims=True) + weight * overall) / (freedom.sum(-1, keepdims=True) + weight)
        own_share = 1 / (freedom + weight)
        borrowed = own_share * weight * by_state
        variance = own_share * squares + borrowed
        return cls(
            means, residuals, variance, by_state, overall, later_variance, own_share, borrowed, cubes.mean(), weight
        )


def _within_states(rows: Rows, values: np.ndarray) -> np.ndarray:
    """Less their mean in each state. Equal values leave exact zeros, however large they are."""
    least = np.full(rows.shape[0], np.inf)
    np.minimum.at(least, rows.states, values)
    values = values - least[rows.states]
    return values - (rows.total(values).sum(-1) / rows.visits.sum(-1).clip(1))[rows.states]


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
