"""L-BFGS from many starts at once, with one evaluation of the density in each iteration."""

import numpy as np

from ..runtime.arrays import Array
from .density import Chains, TemperedDensity

_MEMORY = 6
_ITERATIONS = 150
_TOLERANCE = 1e-2  # of the potential, which a further step is expected to gain


def minimise(density: TemperedDensity, starts: np.ndarray, scale: np.ndarray) -> tuple[Chains, np.ndarray]:
    """Lower the posterior's potential in the continuous coordinates, whose rough `scale` is given.

    Gives where each start ended, and whether it converged.
    """
    d, chains = len(scale), density.chains_at(starts, 1.0)
    chains = chains.take(np.isfinite(chains.potential + chains.gradient.sum(-1)))
    count = len(chains.potential)
    moves, changes = np.zeros((2, _MEMORY, count, d))  # the latest steps, and what each did to the gradient
    with np.errstate(all="ignore"):
        curvature = 1 / np.maximum(np.linalg.norm(chains.gradient[:, :d] * scale, axis=-1), 1)
        length, converged, informed = np.ones(count), np.zeros(count, bool), np.zeros(count, bool)
        for _ in range(_ITERATIONS):
            gradient = chains.gradient[:, :d] * scale
            direction = -_inverse_hessian_times(gradient, moves, changes, curvature)
            slope = np.vecdot(gradient, direction)
            converged |= (-slope < _TOLERANCE) & (informed | ~gradient.any(-1))
            if not (active := np.flatnonzero(~converged & (length > 1e-10))).size:
                break
            step, position = length[active, None] * direction[active], chains.position[active]
            position[:, :d] += step * scale
            trial = density.chains_at(position, 1.0)
            enough = trial.potential <= chains.potential[active] + 1e-4 * length[active] * slope[active]
            good = enough & np.isfinite(trial.gradient).all(-1)
            change = trial.gradient[:, :d] * scale - gradient[active]
            convex = good & ((bend := np.vecdot(step, change)) > 0)
            learnt = active[convex]
            moves[:, learnt] = np.concatenate([moves[1:, learnt], step[None, convex]])
            changes[:, learnt] = np.concatenate([changes[1:, learnt], change[None, convex]])
            curvature[learnt] = (bend / np.vecdot(change, change))[convex]
            informed[learnt] = True
            length[active] = np.where(convex, 1, length[active] * np.where(good, 2, 0.25))
            for part, new in zip(chains, trial, strict=True):
                part[active[good]] = new[good]
    return chains, converged


def _inverse_hessian_times(gradient: np.ndarray, moves: np.ndarray, changes: np.ndarray, curvature: Array) -> Array:
    """The two-loop recursion. Slots of the memory that are still empty have no effect."""
    products = np.vecdot(moves, changes)[..., None]
    weights, result, shares = np.where(products > 0, 1 / products, 0), gradient.copy(), []
    for move, change in zip((weights * moves)[::-1], changes[::-1], strict=True):
        shares.append(np.vecdot(move, result)[:, None])
        result -= shares[-1] * change
    result *= curvature[:, None]
    for move, change, share in zip(moves, weights * changes, shares[::-1], strict=True):
        result += move * (share - np.vecdot(change, result)[:, None])
    return result
