"""Finding the posterior's modes afresh, since resampling loses one that earlier data or a middle temperature disfavour.

Prior draws, the modes found before and a few chains are all optimised on the present data. Each distinct optimum
gets a Laplace approximation, whose log weight is its estimated mass.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from ..runtime.arrays import joined
from .density import DENSE_DIMENSIONS, Chains, TemperedDensity
from .gaussians import Gaussians
from .optimise import minimise

_FEW_MODES, _MOST_MODES = 12, 320
_SLIGHT = 0.02  # of the mass
_PROBES_PER_START = 16
_MORE_SEARCHES = 6
_RECOMBINED = 1024  # the most of each kind
_NEAR = 20.0  # in potential: a position that is so near a mode may belong to it, or to one like it
_BARRIER = 0.5  # two optima are one mode unless the potential between them rises by this much,
_GAP = 5.0  # or theirs differ by more than an optimiser that stops short on a ridge would explain


class Frame(NamedTuple):
    """The coordinates of a search. In a funnel it pins the scales, or every start would run down the neck."""

    scale: np.ndarray  # roughly, of each continuous coordinate
    pinned: np.ndarray  # indices
    values: np.ndarray  # at which they are pinned


def prior_starts(density: TemperedDensity, like: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Prior draws with the discrete values of the position `like`, chosen from many so that rare regions get some.

    A third are the densest, which finds narrow regions. A third lie farthest from all before, which finds wide ones.
    Some of the rest are the lowest or the highest in one coordinate.
    """
    assert density.model.latents is not None
    draws = density.model.latents.draw(rng, count * _PROBES_PER_START, like[density.layout.enumerated])
    draws[:, density.layout.gibbs] = like[density.layout.gibbs]
    potentials, third = density.chains_at(draws, 1.0).potential, count // 3
    finite = np.nan_to_num(draws, posinf=0, neginf=0)
    extremes = rng.permutation(np.union1d(finite.argmin(0), finite.argmax(0)))[: third // 2]
    chosen = [*range(count - 2 * third - len(extremes)), *extremes, *np.argsort(potentials)[:third]]
    scores = (finite - finite.mean(0)) / np.where(np.ptp(finite, axis=0) > 0, finite.std(0), np.inf)
    squares = (scores**2).sum(1)

    def distances_to(some: list[int]) -> np.ndarray:
        """Squared, to the nearest of them."""
        return squares + (squares[some, None] - 2 * scores[some] @ scores.T).min(0)

    distances = np.where(np.isfinite(potentials), distances_to(chosen), -1)
    for _ in range(third):
        chosen.append(distances.argmax())
        distances = np.minimum(distances, distances_to(chosen[-1:]))
    return draws[chosen]


def completed(
    density: TemperedDensity, modes: Gaussians, chains: np.ndarray, frame: Frame, rng: np.random.Generator
) -> Gaussians | None:
    """With the modes that one search has missed, as far as more can find them. None if there are too many."""
    for _ in range(_MORE_SEARCHES):
        known, starts = len(modes.means), [_recombined(density, modes, chains[0], rng)]
        if known > _FEW_MODES:
            starts += [chains, prior_starts(density, chains[0], _MOST_MODES, rng)]
        if not any(map(len, starts)):
            break
        everywhere = np.concatenate([modes.positions(chains[0]), *starts])
        if not (found := find_modes(density, everywhere, frame, -np.inf, _MOST_MODES)):
            return None
        if len((modes := found).means) <= known:
            break
    # A long list may have dropped a light mode that has chains, which could then never leave it.
    strays = chains[modes.depths(chains) > len(frame.scale) + _NEAR] if len(modes.means) > _FEW_MODES else chains[:0]
    others = find_modes(density, strays, frame, -np.inf, _MOST_MODES) if len(strays) else None
    return joined([modes, others]) if others else modes


def _recombined(density: TemperedDensity, modes: Gaussians, like: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Dense positions that are put together from the known modes, and lie in none of them.

    If each of several sites can flip on its own, prior draws find the single flips, and seldom many at once. So half of
    these take each coordinate from some mode, and half add the difference between two modes to a third.
    """
    means, (count, d) = modes.means, modes.means.shape
    size = min(8 * count**2, _RECOMBINED)
    first, second, third = means[rng.integers(count, size=(3, size))]
    positions = np.tile(like, (2 * size, 1))
    positions[:, :d] = np.concatenate(
        [means[rng.integers(count, size=(size, d)), np.arange(d)], first + second - third]
    )
    positions = positions[modes.depths(positions) > _GAP]
    if len(positions):
        highest = np.max(modes.log_volumes - modes.log_weights)  # of the modes' potentials
        positions = positions[density.chains_at(positions, 1.0).potential < highest + _NEAR]
    return rng.permutation(positions)[:_MOST_MODES]


def find_modes(
    density: TemperedDensity, starts: np.ndarray, frame: Frame, held: float, expected: int = 0
) -> Gaussians | None:
    """None if no optimum is proper, if there are too many, or if just one has a log mass of no more than `held`.

    Beyond a few, or the number `expected`, the list goes on only if starts meet. If they do not, it would have no end.
    """
    starts, movable = starts.copy(), frame.scale.copy()
    starts[:, frame.pinned], movable[frame.pinned] = frame.values, 0
    ends, converged = minimise(density, starts, movable)
    rest = ends.take(np.flatnonzero(converged)[np.argsort(ends.potential[converged])])
    optima: list[Chains] = []
    while len(rest.potential) and len(optima) < _MOST_MODES:
        seldom_meet = converged.sum() - len(rest.potential) < 1.25 * len(optima)
        if len(optima) >= max(_FEW_MODES, expected) and seldom_meet:
            break
        optima.append(best := rest.take(0))
        between = [best.position + share * (rest.position - best.position) for share in (0.25, 0.5, 0.9)]
        highest = density.chains_at(np.concatenate(between), 1.0).potential.reshape(3, -1).max(0)
        rest = rest.take((highest > rest.potential + _BARRIER) | (rest.potential > best.potential + _GAP))
    modes = [mode for each in optima if (mode := _laplace(density, each, frame))]
    if len(rest.potential) and len(optima) == _MOST_MODES:
        # Jumps within a list that lacks much of the mass would pass for mixing. Without them, the chains must prove it.
        shares = np.sort(scipy.special.softmax([mode.log_weights[0] for mode in modes] or [0.0]))
        modes = modes if shares[: len(shares) // 2].sum() < _SLIGHT else []
    return joined(modes) if len(modes) > 1 or (modes and modes[0].log_weights[0] > held) else None


def _laplace(density: TemperedDensity, optimum: Chains, frame: Frame) -> Gaussians | None:
    """By differences of the gradient. None if the optimum is a saddle, or its curvature is not finite."""
    d, steps = len(frame.scale), 1e-4 * frame.scale
    offsets = np.eye(d, len(optimum.position)) * steps[:, None]

    def change(sign: int) -> np.ndarray:
        return (density.chains_at(optimum.position + sign * offsets, 1.0).gradient - optimum.gradient)[:, :d]

    # A whole matrix may be ill-conditioned, so its differences are central.
    hessian = (change(1) if d > DENSE_DIMENSIONS else (change(1) - change(-1)) / 2) / steps[:, None]
    hessian[frame.pinned] = hessian[:, frame.pinned] = 0
    hessian[frame.pinned, frame.pinned] = frame.scale[frame.pinned] ** -2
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
