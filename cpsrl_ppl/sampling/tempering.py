"""One refit of sequential Monte Carlo.

It tempers from the old data to the new in stages that each keep half the effective sample size. A stage reweights
the chains, resamples them, fits the metric to them, and moves them until they have forgotten where they were. So a
small change costs a few moves, and a jump takes the stages that it needs. Tempering can lose a mode, so whenever the
data have grown or surprised the chains, the modes are searched for afresh, and chains jump between them.

Stages grow in number as the root of the dimension. So where groups bring many coordinates, the chains *anneal*: they
take a few long steps without weights, and their moves alone carry them along. The last round is checked as ever.
"""

from typing import NamedTuple

import numpy as np
import scipy.special

from ..runtime.checks import ConvergenceError
from ..runtime.streams import systematic_sample
from ..spec.statistics import Statistics
from .base import Evidence, Health
from .density import Chains, TemperedDensity
from .evidence import bridge
from .gaussians import Gaussians
from .kernels.mode_jump import ModeJump
from .kernels.mode_shift import ModeShift
from .kernels.rescale import in_neck
from .metric import Metric
from .mixing import Mixing, count_distinct
from .modes import Frame, completed, find_modes, prior_starts
from .population import ACCEPTANCE, Aim, Population
from .trajectory import MAX_DEPTH

_DIVERGENT_SHARE = 0.02
_MOST_STAGES = 2000
_LONG_WAY = 50  # after so many stages, and so many again, it tries to go straight to the modes
_SEARCH_GROWTH, _SURPRISING_STAGES = 2, 3  # either calls for a search
_BURN_IN_JUMPS = 12
_ANNEALED_DIMENSIONS = 32
_ANNEALING_GROWTH = 4  # of the weight of the data in one step, which halves the posterior's width
_MISSED = 3.0  # a mode without chains may have at most this log of the evidence of those with chains


class ImpossibleDataError(ConvergenceError):
    """No chain gives the data a positive probability."""


class SMCState(NamedTuple):
    chains: Chains
    statistics: Statistics  # what the chains are conditioned on
    has_factors: bool  # False until they are conditioned on the prior's factors too
    metric: Metric
    step_size: float
    acceptance_level: int  # an index into `ACCEPTANCE`
    modes: Gaussians | None  # if there are several
    searched_at: int  # the number of steps in the data at the last search for modes
    evidence: Evidence  # from the stages' weights. Its error is infinite once chains have gone by other ways


class Tempering(Population):
    """The changing state of one refit, to data of so many `steps`."""

    def __init__(
        self, density: TemperedDensity, state: SMCState, steps: int, rng: np.random.Generator, moves: int
    ) -> None:
        tuned = state.metric, state.step_size, state.acceptance_level, state.modes
        super().__init__(density, 0.0, state.chains, *tuned, moves, rng)
        self.steps, self.evidence, self.health = steps, state.evidence, Health()
        self.searched_at, self.is_first = state.searched_at, not state.has_factors
        self.old_steps = int(np.sum(state.statistics.visits))
        has_faded = state.statistics.visits.dtype.kind == "f"  # then the data change, though their total may not
        self.is_new = self.is_first or steps != self.old_steps or has_faded

    def state(self, statistics: Statistics) -> SMCState:
        level = max(self.acceptance_level - (self.health.repairs == 0 and self.health.divergences == 0), 0)
        return SMCState(
            self.chains,
            statistics,
            True,
            self.metric,
            self.step_size,
            level,
            self.modes,
            self.searched_at,
            self.evidence,
        )

    def next_round(self) -> np.ndarray:
        """One healthy draw from each chain. An unhealthy round becomes warm-up, and the next takes smaller steps."""
        copies, failures, size = self._reach_the_data(), 0, len(self.chains.position)
        while True:
            is_proved = (self.health.ess or not self.is_new) and not failures
            mixed, divergences, depth = self.mix(Aim.DRAWS if is_proved else Aim.PROOF)
            diverging = divergences > _DIVERGENT_SHARE * 2 * size
            distinct = not self.layout.continuous or count_distinct(self.chains.position) > 0.9 * size
            if mixed.settled and distinct and not (mixed.drifting or diverging):
                break
            failures, copies = failures + 1, 1.0
            if failures > len(ACCEPTANCE) + 1:
                raise ConvergenceError(self._advice(mixed, diverging, depth))
            self.acceptance_level = min(self.acceptance_level + (diverging or not mixed.drifting), len(ACCEPTANCE) - 1)
            self.health = self.health._replace(repairs=self.health.repairs + 1)
        if self.modes and self.is_new and not (self.health.ess or self.layout.has_gibbs):
            self._require_every_mode(self.modes)

        # With a correlation of ρ between a chain's start and its end, two copies of one resampled chain correlate by
        # ρ², which counts in the first round. In later rounds, each chain's successive draws correlate by ρ.
        rho, so_far = mixed.start_correlation, self.health
        inflation = (1 + rho) / (1 - rho) if so_far.ess else 1 + (copies - 1) * rho**2
        self.health = so_far._replace(
            divergences=so_far.divergences + divergences,
            ess=so_far.ess + size / inflation,
            tree_depth=max(so_far.tree_depth, depth),
            moves=self.moves,
        )
        return self.chains.position

    def _reach_the_data(self) -> float:
        """Temper up to a `beta` of 1, and see to the modes. Gives the copies per chain of the last resampling."""
        copies = 1.0
        if self.beta == 1:
            return copies
        while (copies := self._temper()) and self.beta < 1:
            if self.beta < 0.5 and self._may_anneal:
                copies = self._anneal()
                break
            if self.health.stages % _LONG_WAY == 0 and not self.layout.has_gibbs and self._go_straight_to_modes():
                return 1.0
            self.mix(Aim.WEIGHTS)
        has_grown = self.steps >= _SEARCH_GROWTH * self.searched_at
        afresh = has_grown or self.health.stages >= _SURPRISING_STAGES
        if self.is_new and (afresh or self.modes):
            self._search(afresh)
            self._spread_over_modes()
        return copies

    def _temper(self) -> float:
        """Raise `beta` as far as the chains can follow, and resample them. Gives the copies per chain, on average."""
        now, target = self.chains, self.density.chains_at(self.chains.position, 1.0)
        if np.isinf(target.potential).all() and self.is_new:
            now, target = self._any_possible_start()
        alive = np.isfinite(now.potential + target.potential + (now.gradient + target.gradient).sum(-1))
        if not alive.any():
            raise (ImpossibleDataError if np.isinf(target.potential).all() else ConvergenceError)(
                "no draw from the prior gives this experience a positive probability and a finite gradient: check "
                "that the reward distribution covers the rewards seen, and that the prior computes no NaN"
            )
        if self.health.stages >= _MOST_STAGES:
            raise ConvergenceError("the experience lies too far outside the prior to be reached: widen the prior")
        size, share, now, target = len(self.chains.potential), alive.mean(), now.take(alive), target.take(alive)
        fraction, weights = _largest_step(gains := now.potential - target.potential)
        self.beta = 1.0 if fraction == 1 else self.beta + fraction * (1 - self.beta)
        gain = np.logaddexp.reduce(fraction * gains) + np.log(share / len(gains))
        error = np.sqrt(self.evidence.error**2 + 2 * max((weights**2).sum() - 1 / len(alive), 0))
        self.evidence = Evidence(self.evidence.value + gain, error)
        index = systematic_sample(weights, size, self.rng)
        between = Chains(now.position, *(a + fraction * (b - a) for a, b in zip(now[1:], target[1:], strict=True)))
        self.chains = between.take(self.rng.permutation(index))
        self.health = self.health._replace(stages=self.health.stages + 1)
        return float((np.bincount(index) ** 2).sum() / size)

    @property
    def _may_anneal(self) -> bool:
        """Not with discrete sites, whose weights rest on the stages."""
        layout, has_groups = self.layout, self.density.model.space.group_count > 1
        return has_groups and _ANNEALED_DIMENSIONS <= layout.continuous == layout.size

    def _anneal(self) -> float:
        """Go on to a `beta` of 1 without weights, and warm up there. Each chain is then its own only copy."""
        held = self.old_steps / max(self.steps - self.old_steps, 1)  # the old data's weight, in units of `beta`
        while self.beta < 1:
            self.beta = min(_ANNEALING_GROWTH * (held + self.beta) - held, 1.0)
            self.chains = self.density.chains_at(self.chains.position, self.beta)
            self.mix(Aim.PROOF)
            self.health = self.health._replace(stages=self.health.stages + 1)
        self.evidence = self.evidence._replace(error=np.inf)
        return 1.0

    def _any_possible_start(self) -> tuple[Chains, Chains]:
        """The data rule out every chain, so begin again from many prior draws, some of which they may allow."""
        model, self.density = self.density.model, self.density.from_the_prior()
        assert model.latents is not None
        draws = model.latents.draw(self.rng, 8192, self.chains.position[0, self.layout.enumerated])
        self.beta, self.evidence = 0.0, Evidence(0.0, 0.0)
        return self.density.chains_at(draws, 0.0), self.density.chains_at(draws, 1.0)

    def _search(self, afresh: bool, always: bool = False) -> None:
        """Optimise a few chains and the known modes on the new data, and `afresh` some prior draws too."""
        position, d = self.chains.position.copy(), self.layout.continuous
        if not d:
            return
        position[:, d:] = position[self.chains.potential.argmin(), d:]  # optimise at the best chain's discrete values
        starts = [position[: len(position) // 16]]
        if self.modes:
            starts.append(self.modes.positions(position[0]))
        if afresh:
            starts.append(prior_starts(self.density, position[0], len(position) * 7 // 16, self.rng))
            self.searched_at = self.steps
        metric = self.metric.adapted(self.chains)
        # A lone mode matters only if it outweighs the region that the chains hold, taken as a Gaussian.
        held = Gaussians.fitted(self.chains, metric.factor()).log_volumes[0] + d / 2 - self.chains.potential.mean()
        held = np.inf if self.layout.has_gibbs else held
        pinned = self.layout.columns_of(self.layout.spreads if in_neck(self.density, self.chains).any() else ())
        frame = Frame(metric.scale, pinned, np.median(position[:, pinned], 0))
        least = np.inf if len(pinned) else -np.inf if always else held + _MISSED
        known = len(self.modes.means) if self.modes else 0
        self.modes = find_modes(self.density, np.concatenate(starts), frame, least, known)
        if afresh and self.modes and len(self.modes.means) > 1:
            self.modes = completed(self.density, self.modes, position, frame, self.rng)

    def _spread_over_modes(self) -> None:
        if self.modes:
            self.metric = self.metric.adapted(self.chains)
            before, tuning = self._shares(self.modes), self.tuning()
            for kernel in (ModeJump(), ModeShift()) * _BURN_IN_JUMPS:
                self.chains = kernel.move(self.density, 1.0, self.chains, tuning, self.rng)[0]
            if abs(self._shares(self.modes) - before).max() > 0.25:  # the stages had weighed the modes wrongly
                self.evidence = self.evidence._replace(error=np.inf)

    def _go_straight_to_modes(self) -> bool:
        """Replace the chains by importance sampling from the modes, if those describe the posterior well."""
        self._search(afresh=True, always=True)
        size, modes = len(self.chains.potential), self.modes
        self.modes = modes if modes and len(modes.means) > 1 else None
        if not modes:
            return False
        drawn, log_weights = self._importance_sample(modes, 8 * size)
        weights = scipy.special.softmax(log_weights)
        if not 1 / (weights**2).sum() > 3 * size:
            return False
        self.chains = drawn.take(self.rng.permutation(systematic_sample(weights, size, self.rng)))
        self.beta, self.evidence = 1.0, self.evidence._replace(error=np.inf)
        return True

    def _require_every_mode(self, modes: Gaussians) -> None:
        """Raise an error if a mode that no chain could enter has far more mass than those that have chains."""
        occupied = self._shares(modes) > 0
        if occupied.all() or modes.log_weights[~occupied].max() < modes.log_weights[occupied].max() - 20:
            return
        held = bridge(self.density, self.chains, self.metric, modes.take(occupied), 256, self.rng)
        held = min(held, self.evidence, key=lambda each: each.error)
        log_weights = self._importance_sample(modes.take(~occupied), 256)[1]
        if np.logaddexp.reduce(log_weights) - np.log(256) > held.value + _MISSED + 3 * held.error:
            raise ConvergenceError(
                "the posterior has a mode that outweighs the chains' own, and they cannot reach it. Declare the "
                "alternatives, as a discrete site or a mixture, so that each gets chains of its own"
            )

    def _importance_sample(self, proposal: Gaussians, count: int) -> tuple[Chains, np.ndarray]:
        position = np.tile(self.chains.position[0], (count, 1))
        position[:, : self.layout.continuous] = proposal.sample(count, self.rng)
        drawn = self.density.chains_at(position, 1.0)
        return drawn, -drawn.potential - proposal.log_prob(position)

    def _shares(self, modes: Gaussians) -> np.ndarray:
        """Of the chains that are nearest to each mode."""
        nearest = modes.nearest(self.chains.position)
        return np.bincount(nearest, minlength=len(modes.means)) / len(nearest)

    def _advice(self, mixed: Mixing, diverging: bool, depth: int) -> str:
        subject = f"site {self.layout.labels[mixed.worst]!r}" if mixed.worst >= 0 else "the density"
        if diverging:
            return (
                "NUTS still diverges at its smallest steps. Write hierarchical sites in non-centred form "
                "(loc + scale * a standard normal site), and replace jumps by smooth functions"
            )
        stuck = f"their correlation with where they started is still {mixed.start_correlation:.2f}"
        if depth >= MAX_DEPTH:
            return (
                f"NUTS chains cannot cross the posterior of {subject}, even with their longest trajectories: {stuck}. "
                "The data may fix only a combination of sites: sample that combination directly"
            )
        return (
            f"the chains do not mix for {subject}, even after more warm-up: {stuck}. If it has modes that mean the "
            "same MDP, keep one by ordering or constraining sites. If it has many others, write it so that "
            "its entries can change one at a time, or tighten its prior"
        )


def _largest_step(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest power of the weights, up to 1, that keeps half the effective sample size, and those weights."""
    centred, fraction = log_weights - log_weights.max(), 1.0
    while True:
        weights = np.exp(fraction * centred)
        if weights.sum() ** 2 >= 0.5 * len(weights) * (weights**2).sum():
            return fraction, weights / weights.sum()
        fraction *= 0.8
