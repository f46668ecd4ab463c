"""Finding the posterior's modes afresh, since resampling loses one that earlier data or a middle temperature disfavour.

Prior draws, the modes found before and a few chains are all optimised on the present data. Each distinct optimum
gets a Laplace approximation, whose log weight is its estimated mass.
"""

import numpy as np
import scipy.special

from ..runtime.arrays import joined
from .density import DENSE_DIMENSIONS, Chains, TemperedDensity
from .gaussians import Gaussians
from .optimise import minimise

FEW_MODES = 12  # a list goes on beyond so many only if starts meet at the same ones, as they do unless there is no end
_MOST_MODES = 320
_SLIGHT = 0.02  # of the mass
_PROBES_PER_START = 16
_BARRIER = 0.5  # two optima are one mode unless the potential between them rises by this much,
_GAP = 5.0  # or theirs differ by more than an optimiser that stops short on a ridge would explain


def prior_starts(density: TemperedDensity, like: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Prior draws with the discrete values of the position `like`, chosen from many so that rare regions get some.

    A third are the densest, which finds narrow regions. A third lie farthest from all before, which finds wide ones.
    """
    assert density.model.latents is not None
    draws = density.model.latents.draw(rng, count * _PROBES_PER_START, like[density.layout.enumerated])
    draws[:, density.layout.gibbs] = like[density.layout.gibbs]
    potentials, third = density.chains_at(draws, 1.0).potential, count // 3
    chosen = [*range(count - 2 * third), *np.argsort(potentials)[:third]]
    scores = (draws - draws.mean(0)) / np.where(np.ptp(draws, axis=0) > 0, draws.std(0), np.inf)
    squares = (scores**2).sum(1)

    def distances_to(some: list[int]) -> np.ndarray:
        """Squared, to the nearest of them."""
        return squares + (squares[some, None] - 2 * scores[some] @ scores.T).min(0)

    distances = np.where(np.isfinite(potentials), distances_to(chosen), -1)
    for _ in range(third):
        chosen.append(distances.argmax())
        distances = np.minimum(distances, distances_to(chosen[-1:]))
    return draws[chosen]


def find_modes(density: TemperedDensity, starts: np.ndarray, scale: np.ndarray, held: float) -> Gaussians | None:
    """None if no optimum is proper, if there are too many, or if just one has a log mass of no more than `held`."""
    ends, converged = minimise(density, starts, scale)
    rest = ends.take(np.flatnonzero(converged)[np.argsort(ends.potential[converged])])
    optima: list[Chains] = []
    while len(rest.potential) and len(optima) < _MOST_MODES:
        if len(optima) >= FEW_MODES and converged.sum() - len(rest.potential) < 1.25 * len(optima):
            break
        optima.append(best := rest.take(0))
        between = [best.position + share * (rest.position - best.position) for share in (0.25, 0.5, 0.9)]
        highest = density.chains_at(np.concatenate(between), 1.0).potential.reshape(3, -1).max(0)
        rest = rest.take((highest > rest.potential + _BARRIER) | (rest.potential > best.potential + _GAP))
    modes = [mode for each in optima if (mode := _laplace(density, each, scale))]
    if len(rest.potential) and len(optima) == _MOST_MODES:
        # Jumps within a list that lacks much of the mass would pass for mixing. Without them, the chains must prove it.
        shares = np.sort(scipy.special.softmax([mode.log_weights[0] for mode in modes] or [0.0]))
        modes = modes if shares[: len(shares) // 2].sum() < _SLIGHT else []
    return joined(modes) if len(modes) > 1 or (modes and modes[0].log_weights[0] > held) else None


def _laplace(density: TemperedDensity, optimum: Chains, scale: np.ndarray) -> Gaussians | None:
    """By differences of the gradient. None if the optimum is a saddle, or its curvature is not finite."""
    d, steps = len(scale), 1e-4 * scale
    offsets = np.eye(d, len(optimum.position)) * steps[:, None]

    def change(sign: int) -> np.ndarray:
        return (density.chains_at(optimum.position + sign * offsets, 1.0).gradient - optimum.gradient)[:, :d]

    # A whole matrix may be ill-conditioned, so its differences are central.
    hessian = (change(1) if d > DENSE_DIMENSIONS else (change(1) - change(-1)) / 2) / steps[:, None]
    if not (np.isfinite(hessian).all() and (np.diag(hessian) > 0).all()):
        return None
    if d > DENSE_DIMENSIONS:
        factor = np.stack([np.diag(hessian) ** -0.5, np.diag(hessian) ** 0.5])
    else:
        try:
            inverse_root = np.linalg.cholesky((hessian + hessian.T) / 2).T
        except np.linalg.LinAlgError:
            return None
        factor = np.stack([np.linalg.inv(inverse_root), inverse_root])
    mode = Gaussians(optimum.position[None, :d], factor[None], np.zeros(1))
    return mode._replace(log_weights=mode.log_volumes - optimum.potential)
