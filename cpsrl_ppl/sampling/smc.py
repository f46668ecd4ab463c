"""Posterior draws of the latent sites, from a population of NUTS chains that persists between refits.

This is sequential Monte Carlo. A refit tempers from the old experience to the new in stages that each keep half the
effective sample size. A stage reweights the chains, resamples them, fits the metric to them, and moves them until
they have forgotten where they were. So a small change costs a few moves, and a jump takes the stages that it needs.
"""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from ..inference.model import Model
from ..runtime.checks import ConvergenceError
from ..runtime.streams import systematic_sample
from ..spec.statistics import Statistics
from ..storage.archive import Arrays, nested, under
from ..storage.records import pack_statistics, unpack_statistics
from .base import Health, Refit, Sampler
from .density import Chains, TemperedDensity
from .kernels import KERNELS
from .kernels.base import TrajectoryInfo, Tuning
from .kernels.nuts import MAX_DEPTH
from .metric import Metric
from .mixing import Mixing, mixing

_ACCEPTANCE = (0.8, 0.9, 0.96, 0.99)  # the targets for NUTS. After trouble, the sampler goes up a level
_DIVERGENT_SHARE = 0.02
_MOST_STAGES = 2000


class SMCState(NamedTuple):
    chains: Chains
    statistics: Statistics  # what the chains are conditioned on
    has_factors: bool  # False until they are conditioned on the prior's factors too
    metric: Metric
    step_size: float
    acceptance_level: int  # an index into `_ACCEPTANCE`


@dataclass(frozen=True)
class SMC(Sampler):
    chains: int
    moves: int  # the fewest that each chain makes between its draws

    def init(self, model: Model, like: Statistics, rng: np.random.Generator) -> SMCState:
        assert model.latents is not None
        nothing = like.cleared()
        density = TemperedDensity(model, nothing, nothing, np.False_)
        chains = jax.device_put(density).chains_at(model.latents.draw(rng, self.chains), 0.0)
        return SMCState(chains, nothing, False, Metric.unit(model.dimension), model.dimension**-0.25, 0)

    def update(
        self, model: Model, state: SMCState, statistics: Statistics, count: int, rng: np.random.Generator
    ) -> Refit:
        assert model.latents is not None
        size = len(state.chains.position)
        rounds = -(-count // size)
        if not (model.latents.has_factor or statistics.visits.any()):
            draws, health = model.latents.draw(rng, rounds * size), Health(ess=rounds * size)
        else:
            old = model.trimmed(state.statistics, statistics.capacity)
            density = jax.device_put(TemperedDensity(model, old, statistics, np.bool_(state.has_factors)))
            run = _Tempering(density, state, rng, self.moves)
            draws, health = np.concatenate([run.next_round() for _ in range(rounds)]), run.health
            level = max(run.acceptance_level - (health.repairs == 0 and health.divergences == 0), 0)
            state = SMCState(run.chains, statistics, True, run.metric, run.step_size, level)
        health = health._replace(distinct=len(np.unique(draws, axis=0)), draws=len(draws))
        return Refit(state, draws.reshape(rounds, size, -1), health)

    def pack(self, state: SMCState) -> Arrays:
        return nested(
            position=state.chains.position,
            potential=state.chains.potential,
            gradient=state.chains.gradient,
            data=pack_statistics(state.statistics),
            has_factors=state.has_factors,
            scale=state.metric.scale,
            covariances=state.metric.covariances,
            step_size=state.step_size,
            acceptance_level=state.acceptance_level,
        )

    def unpack(self, arrays: Arrays) -> SMCState:
        return SMCState(
            Chains(arrays["position"], arrays["potential"], arrays["gradient"]),
            unpack_statistics(under(arrays, "data")),
            bool(arrays["has_factors"]),
            Metric(arrays["scale"], arrays["covariances"]),
            float(arrays["step_size"]),
            int(arrays["acceptance_level"]),
        )


class _Tempering:
    """The changing state of one refit."""

    def __init__(self, density: TemperedDensity, state: SMCState, rng: np.random.Generator, moves: int) -> None:
        self.density, self.rng, self.least_moves = density, rng, moves
        self.chains, self.metric = state.chains, state.metric
        self.step_size, self.acceptance_level = state.step_size, state.acceptance_level
        self.beta, self.health = 0.0, Health()

    def next_round(self) -> np.ndarray:
        """One healthy draw from each chain. An unhealthy round becomes warm-up, and the next takes smaller steps."""
        failures = 0
        while True:
            copies = self._temper() if self.beta < 1 else 1.0
            mixed, divergences, depth = self._mix()
            if self.beta < 1:
                continue
            size = len(self.chains.position)
            diverging = divergences > _DIVERGENT_SHARE * 2 * size
            if (
                mixed.settled
                and not (mixed.drifting or diverging)
                and len(np.unique(self.chains.potential)) > 0.9 * size
            ):
                break
            failures += 1
            if failures > len(_ACCEPTANCE) + 1:
                raise ConvergenceError(self._advice(mixed, diverging, depth))
            self.acceptance_level = min(self.acceptance_level + (diverging or not mixed.drifting), len(_ACCEPTANCE) - 1)
            self.health = self.health._replace(repairs=self.health.repairs + 1)

        # With a correlation of ρ between a chain's start and its end, two copies of one resampled chain correlate by
        # ρ², which counts in the first round. In later rounds, each chain's successive draws correlate by ρ.
        rho, so_far = mixed.start_correlation, self.health
        inflation = (1 + rho) / (1 - rho) if so_far.ess else 1 + (copies - 1) * rho**2
        self.health = so_far._replace(
            divergences=so_far.divergences + divergences,
            r_hat=max(so_far.r_hat, mixed.r_hat),
            ess=so_far.ess + size / inflation,
            tree_depth=max(so_far.tree_depth, depth),
        )
        return self.chains.position

    def _temper(self) -> float:
        """Raise `beta` as far as the chains can follow, and resample them. Gives the copies per chain, on average."""
        now, target = self.chains, self.density.chains_at(self.chains.position, 1.0)
        alive = np.isfinite(now.potential + target.potential + (now.gradient + target.gradient).sum(-1))
        if not alive.any():
            raise ConvergenceError(
                "no draw from the prior gives this experience a positive probability and a finite gradient: check "
                "that the reward distribution covers the rewards seen, and that the prior computes no NaN"
            )
        if self.health.stages >= _MOST_STAGES:
            raise ConvergenceError("the experience lies too far outside the prior to be reached: widen the prior")
        now, target, size = now.take(alive), target.take(alive), len(alive)
        fraction, weights = _largest_step(now.potential - target.potential)
        self.beta = 1.0 if fraction == 1 else self.beta + fraction * (1 - self.beta)
        index = systematic_sample(weights, size, self.rng)
        between = Chains(now.position, *(a + fraction * (b - a) for a, b in zip(now[1:], target[1:], strict=True)))
        self.chains = between.take(self.rng.permutation(index))
        self.health = self.health._replace(stages=self.health.stages + 1)
        return float((np.bincount(index) ** 2).sum() / size)

    def _mix(self) -> tuple[Mixing, int, int]:
        """Move until the start is forgotten. Also gives the divergences and depth of the last two moves."""
        start = self.chains
        recent: list[TrajectoryInfo] = []
        self.metric = self.metric.adapted(start)
        factor = self.metric.factor()
        for move in range(1, (16 if self.beta == 1 else 6) * 2**self.acceptance_level + self.least_moves):
            for kernel in KERNELS:
                if kernel.in_every_move or move == 1 or move > self.least_moves:
                    tuning = Tuning(factor, self.step_size)
                    self.chains, info = kernel.move(self.density, self.beta, self.chains, tuning, self.rng)
                    if info:
                        recent = [*recent[-1:], info]
                        self._adapt_step(info.acceptance)
            if move >= self.least_moves and (mixed := mixing(start, self.chains)).settled:
                break
        self.health = self.health._replace(moves=self.health.moves + move)
        return mixed, sum(int(t.diverged.sum()) for t in recent), max(int(t.depth.max()) for t in recent)

    def _adapt_step(self, acceptance: float) -> None:
        """Rejections grow about as the step's square. To stay stable, make half of the correction that implies."""
        ratio = (1 - _ACCEPTANCE[self.acceptance_level]) / max(1 - acceptance, 1e-3)
        self.step_size = float(np.clip(self.step_size * (0.25 if acceptance < 0.2 else min(ratio**0.25, 2)), 1e-8, 2))

    def _advice(self, mixed: Mixing, diverging: bool, depth: int) -> str:
        assert self.density.model.latents is not None
        subject = f"site {self.density.model.latents.labels[mixed.worst]!r}" if mixed.worst >= 0 else "the density"
        if diverging:
            return (
                "NUTS still diverges at its smallest steps. Write hierarchical sites in non-centred form "
                "(loc + scale * a standard normal site), and replace jumps by smooth functions"
            )
        if depth >= MAX_DEPTH:
            return (
                f"NUTS cannot cross the posterior of {subject}, even with its longest trajectories (R-hat "
                f"{mixed.r_hat:.2f}). The data may fix only a combination of sites: sample that combination directly"
            )
        return (
            f"the chains do not mix for {subject}, even after more warm-up (R-hat {mixed.r_hat:.2f}). If it has "
            "modes that mean the same MDP, keep one by ordering or constraining sites; else tighten its prior"
        )


def _largest_step(log_weights: np.ndarray) -> tuple[float, np.ndarray]:
    """The largest power of the weights, up to 1, that keeps half the effective sample size, and those weights."""
    centred, fraction = log_weights - log_weights.max(), 1.0
    while True:
        weights = np.exp(fraction * centred)
        if weights.sum() ** 2 >= 0.5 * len(weights) * (weights**2).sum():
            return fraction, weights / weights.sum()
        fraction *= 0.8
