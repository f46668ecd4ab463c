"""A mixture of Gaussians over the continuous coordinates, as a proposal for jumps and for estimating evidence."""

from typing import NamedTuple

import numpy as np
import scipy.special

from ..runtime.arrays import Array, joined
from .density import Chains

_WIDE, _WIDE_SHARE = 2.0, 0.1  # a few draws come from a wider copy of each component, which covers heavier tails


class Gaussians(NamedTuple):
    means: np.ndarray  # [components, d]
    factors: np.ndarray  # [components, 2, d, d] or [components, 2, d]: roots of the covariances, and their inverses
    log_weights: np.ndarray  # not normalised

    @classmethod
    def fitted(cls, chains: Chains, factor: np.ndarray) -> "Gaussians":
        """One component, with this factor. The mean gradient corrects the chains' mean, exactly so for a Gaussian."""
        root, d = factor[0], factor.shape[1]
        pull = chains.gradient[:, :d].mean(0)
        shift = root @ (root.T @ pull) if root.ndim == 2 else root**2 * pull
        return cls((chains.position[:, :d].mean(0) - shift)[None], factor[None], np.zeros(1))

    def take(self, index: Array) -> "Gaussians":
        return Gaussians(*(part[index] for part in self))

    def joined_by(self, other: "Gaussians", share: float) -> "Gaussians":
        """With `other`'s components, which get this share of the weight."""
        own, theirs = (scipy.special.log_softmax(each.log_weights) for each in (self, other))
        return joined(
            [self._replace(log_weights=own + np.log1p(-share)), other._replace(log_weights=theirs + np.log(share))]
        )

    @property
    def log_volumes(self) -> np.ndarray:
        """Of each component: the log of the integral of exp(-z²/2)."""
        roots = self.factors[:, 0]
        log_determinants = np.linalg.slogdet(roots)[1] if roots.ndim == 3 else np.log(roots).sum(-1)
        return log_determinants + self.means.shape[1] * np.log(2 * np.pi) / 2

    def sample(self, count: int, rng: np.random.Generator) -> np.ndarray:
        chosen = rng.choice(len(self.means), count, p=scipy.special.softmax(self.log_weights))
        draws = rng.standard_normal((count, self.means.shape[1]))
        draws *= np.where(rng.random((count, 1)) < _WIDE_SHARE, _WIDE, 1)
        for k in np.unique(chosen):
            draws[chosen == k] = self.means[k] + _times(self.factors[k, 0], draws[chosen == k])
        return draws

    def log_densities(self, points: np.ndarray) -> np.ndarray:
        """`[components, points]`, each normalised, and without the weights."""
        d = self.means.shape[1]
        whitened = (
            _times(factor[1], points[:, :d] - mean) for mean, factor in zip(self.means, self.factors, strict=True)
        )
        squares = np.array([(each**2).sum(-1) for each in whitened]) / 2
        wide = np.log(_WIDE_SHARE) - squares / _WIDE**2 - d * np.log(_WIDE)
        return np.logaddexp(np.log1p(-_WIDE_SHARE) - squares, wide) - self.log_volumes[:, None]

    def nearest(self, points: np.ndarray) -> np.ndarray:
        """For each point, the component that is densest there."""
        return self.log_densities(points).argmax(0)

    def depths(self, points: np.ndarray) -> np.ndarray:
        """For each point, the least by which a component's log density lies below its peak."""
        return -(self.log_densities(points) + self.log_volumes[:, None]).max(0)

    def positions(self, like: np.ndarray) -> np.ndarray:
        """The means, with the discrete coordinates of the position `like`."""
        return np.hstack([self.means, np.tile(like[self.means.shape[1] :], (len(self.means), 1))])

    def log_prob(self, points: np.ndarray) -> np.ndarray:
        weights = self.log_weights - np.logaddexp.reduce(self.log_weights)
        return np.logaddexp.reduce(self.log_densities(points) + weights[:, None], 0)


def _times(matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
    return rows @ matrix.T if matrix.ndim == 2 else rows * matrix
