"""What a policy is worth in a large MDP: its gain and bias, or its discounted values."""

from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from .reduction import Reduction, heaviest
from .stationary import ROUNDING, SAME_GAIN

_LIGHT = 16  # an anchor is moved if another state of its class is visited this many times as often


class Valuation(NamedTuple):
    gain: np.ndarray  # [S]; zero when discounted
    values: np.ndarray  # [S]: the bias or the discounted values, less `level`, which would drown their differences
    level: float
    gain_error: float  # this and the next two bound the rounding of those three
    errors: np.ndarray
    level_error: float

    @classmethod
    def of(cls, moves: sparse.csr_array, rewards: np.ndarray, discount: float | None) -> Self:
        return cls._average(moves, rewards) if discount is None else cls._discounted(moves, rewards, discount)

    @classmethod
    def _discounted(cls, moves: sparse.csr_array, rewards: np.ndarray, discount: float) -> Self:
        total = Reduction(discount * moves, 1 - discount).solve
        values = total(rewards)
        if level := float(np.clip(0, values.min(), values.max())):
            values = total(rewards := rewards - (1 - discount) * level)
        return cls(np.zeros(len(values)), values, level, 0.0, ROUNDING * total(abs(rewards)), ROUNDING * abs(level))

    @classmethod
    def _average(cls, moves: sparse.csr_array, rewards: np.ndarray) -> Self:
        classes = _Classes(moves)
        if (better := classes.heavier_anchors()) is not None:
            classes = _Classes(moves, better)
        gain = classes.spread(classes.means(rewards)[0])
        bias = classes.means(rewards - gain)[1]
        mean_sizes, sizes = classes.means((abs(rewards) + abs(gain)) * (rewards != gain))
        shifts = classes.means(bias)[0]
        level = float(np.clip(0, shifts.min(), shifts.max()))
        shift = classes.spread(shifts - level)
        gain_error, errors = SAME_GAIN * max(abs(gain).max(), mean_sizes.max()), ROUNDING * (sizes + abs(shift))
        return cls(gain, bias - shift, -level, gain_error, errors, errors.max())

    def rises_in(self, other: Self) -> np.ndarray:
        """The states in which this has more gain, beyond rounding."""
        return self.gain - other.gain > max(self.gain_error, other.gain_error)

    def beats(self, other: Self) -> np.ndarray:
        """The states in which this has more gain, or as much and a higher value."""
        lead = self.values - other.values + (self.level - other.level)
        rounding = self.errors + other.errors + self.level_error + other.level_error
        return self.rises_in(other) | (~other.rises_in(self) & (lead > rounding))


class _Classes:
    """A chain's closed classes. A mean over one is a mean over the trips from its anchor back to it."""

    def __init__(self, moves: sparse.csr_array, anchors: np.ndarray | None = None) -> None:
        self._moves, self._reduction = moves, Reduction(moves, 0.0, anchors)
        self._anchors = self._reduction.anchors
        self._departures = moves[self._anchors]
        self._trips = 1 + self._departures @ self._reduction.solve(np.ones(len(self._anchors)))

    def means(self, vector: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The long-run mean in each class, and the sum from each state until it reaches an anchor."""
        sums = self._reduction.solve(vector)
        return (vector[self._anchors] + self._departures @ sums) / self._trips, sums

    def spread(self, by_class: np.ndarray) -> np.ndarray:
        """For each state, the mean over the classes in which it may end."""
        base, at_anchors = np.clip(0, by_class.min(), by_class.max()), np.zeros(len(self._anchors))
        at_anchors[self._anchors] = by_class - base
        return base + at_anchors + self._reduction.solve(self._moves @ at_anchors)

    def heavier_anchors(self) -> np.ndarray | None:
        """A bias is a sum over a trip, so it is lost to rounding if the anchor is seldom visited."""
        if self._trips.max() <= _LIGHT * len(self._anchors):
            return None
        visits = self._reduction.solve(self._departures.sum(0), transposed=True) + _LIGHT * self._anchors
        states = np.flatnonzero(visits >= _LIGHT)
        labels = self.spread(np.arange(len(self._trips), dtype=float))[states].round()
        anchors = np.zeros(len(visits), bool)
        anchors[states[heaviest(labels, visits[states])]] = True
        return None if (anchors == self._anchors).all() else anchors
