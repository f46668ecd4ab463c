"""The preconditioner of NUTS, estimated from where the chains are and which way the density pulls them.

The geometric mean of the positions' covariance and the inverse of the gradients' is exact for a Gaussian, from any
points that span it. So it needs few chains, and they need not have caught up with the density yet.
"""

from typing import NamedTuple, Self

import numpy as np

from .density import DENSE_DIMENSIONS, Chains


class Metric(NamedTuple):
    scale: np.ndarray  # [dimension]
    covariances: np.ndarray  # [2, dimension, dimension] of scaled positions and gradients; empty when diagonal

    @classmethod
    def unit(cls, dimension: int) -> Self:
        return cls(np.ones(dimension), np.stack([np.eye(dimension * (dimension <= DENSE_DIMENSIONS))] * 2))

    def adapted(self, chains: Chains) -> Self:
        if not (d := len(self.scale)):  # the continuous coordinates, which come first
            return self
        x, g = (part[:, :d] - part[:, :d].mean(0) for part in (chains.position, chains.gradient))
        with np.errstate(all="ignore"):
            scale = np.sqrt(x.std(0) / g.std(0))
        distinct = len(np.unique(chains.potential))
        scale = np.where(np.isfinite(scale) & (scale > 0) & (distinct > 2), scale, self.scale)
        if not self.covariances.size:
            return self._replace(scale=scale)
        # With too few chains to span the space, earlier estimates fill in.
        weight = min(1, distinct / (3 * len(scale) + 3))
        latest = np.stack([part.T @ part / len(part) for part in (x / scale, g * scale)])
        return type(self)(scale, weight * latest + (1 - weight) * self.covariances)

    def factor(self) -> np.ndarray:
        """L, with L Lᵀ the estimated covariance, stacked on its inverse."""
        if not self.covariances.size:
            return np.stack([self.scale, 1 / self.scale])
        positions, gradients = self.covariances + 1e-9 * np.eye(len(self.scale))
        root, inverse_root = _powers(gradients, 1 / 2)
        middle, inverse_middle = _powers(root @ positions @ root, 1 / 4)
        return np.stack([self.scale[:, None] * (inverse_root @ middle), inverse_middle @ root / self.scale])


def _powers(matrix: np.ndarray, power: float) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(matrix)
    values = np.maximum(values, 1e-14 * values[-1]) ** power
    return (vectors * values) @ vectors.T, (vectors / values) @ vectors.T
