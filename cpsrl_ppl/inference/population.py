"""Posterior draws of the latent sites, from a population of NUTS chains that persists between refits.

This is sequential Monte Carlo. A refit tempers from the old experience to the new in stages that each keep half the
effective sample size. A stage reweights the chains, resamples them, fits the metric to them, and moves them until
they have forgotten where they were. So a small change costs a few moves, and a jump takes the stages that it needs.
"""

from typing import NamedTuple

import jax
import numpy as np

from ..core.checks import ConvergenceError
from ..core.experience import Experience
from . import nuts
from .health import Health, Mixing, mixing
from .metric import Metric
from .model import Model
from .nuts import Chains, Path

CHAINS = 64
_ACCEPTANCE = (0.8, 0.9, 0.96, 0.99)  # the target at each level of caution
_DIVERGENT_SHARE = 0.02
_MOST_STAGES = 2000


class Population(NamedTuple):
    chains: Chains
    experience: Experience  # what the chains are conditioned on
    has_factors: bool  # False until they are conditioned on the prior's factors too
    metric: Metric
    step: float
    caution: int


def start(model: Model, like: Experience, rng: np.random.Generator, chains: int = CHAINS) -> Population:
    """Chains drawn from the prior's sites. `like` is any experience in the form that refits will bring."""
    assert model.latents is not None
    nothing = model.trimmed(Experience.empty(model.space), len(like.observations.values) if like.observations else 0)
    positions = nuts.prior_positions(model.latents, rng, chains)
    drawn = nuts.survey(Path(model, nothing, nothing, np.False_), 0.0, positions)
    return Population(drawn, nothing, False, Metric.unit(model.dimension), model.dimension**-0.25, 0)


def refit(
    model: Model, population: Population, experience: Experience, count: int, rng: np.random.Generator, moves: int = 2
) -> tuple[Population, np.ndarray, Health]:
    """Condition on the total `experience`, and give draws `[rounds, chains, dimension]`, at least `count` in all.

    Each chain makes at least `moves` transitions between its draws.
    """
    assert model.latents is not None
    size = len(population.chains.position)
    rounds = -(-count // size)
    if not (model.latents.has_factor or experience.visits.any()):
        draws = nuts.prior_positions(model.latents, rng, rounds * size)
        health = Health(ess=len(draws), distinct=len(np.unique(draws, axis=0)), draws=len(draws))
        return population, draws.reshape(rounds, size, -1), health

    old = model.trimmed(population.experience, len(experience.observations.values) if experience.observations else 0)
    path = jax.device_put(Path(model, old, experience, np.bool_(population.has_factors)))
    sampler = _Sampler(path, population, rng, moves)
    draws = np.stack([sampler.next_round() for _ in range(rounds)])
    flat = draws.reshape(rounds * size, -1)
    health = sampler.health._replace(distinct=len(np.unique(flat, axis=0)), draws=len(flat))
    relaxed = max(sampler.caution - (health.repairs == 0 and health.divergences == 0), 0)
    return Population(sampler.chains, experience, True, sampler.metric, sampler.step, relaxed), draws, health


class _Sampler:
    """The changing state of one refit."""

    def __init__(self, path: Path, population: Population, rng: np.random.Generator, moves: int) -> None:
        self.path, self.rng, self.least_moves = path, rng, moves
        self.chains, self.metric = population.chains, population.metric
        self.step, self.caution = float(population.step), int(population.caution)
        self.heat, self.health = 0.0, Health()

    def next_round(self) -> np.ndarray:
        """One healthy draw from each chain. An unhealthy round becomes warm-up, and the next takes smaller steps."""
        failures = 0
        while True:
            copies = self._temper() if self.heat < 1 else 1.0
            mixed, divergences, depth = self._mix()
            if self.heat < 1:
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
            self.caution = min(self.caution + (diverging or not mixed.drifting), len(_ACCEPTANCE) - 1)
            self.health = self.health._replace(repairs=self.health.repairs + 1)

        # Copies of one chain still share memory², and a chain's successive draws share memory.
        memory, so_far = mixed.memory, self.health
        inflation = (1 + memory) / (1 - memory) if so_far.ess else 1 + (copies - 1) * memory**2
        self.health = so_far._replace(
            divergences=so_far.divergences + divergences,
            r_hat=max(so_far.r_hat, mixed.r_hat),
            ess=so_far.ess + size / inflation,
            tree_depth=max(so_far.tree_depth, depth),
        )
        return self.chains.position

    def _temper(self) -> float:
        """Raise the heat as far as the chains can follow, and resample them. Gives the mean number of copies."""
        now, target = self.chains, nuts.survey(self.path, 1.0, self.chains.position)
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
        self.heat = 1.0 if fraction == 1 else self.heat + fraction * (1 - self.heat)
        index = np.searchsorted(np.cumsum(weights[:-1]), (self.rng.random() + np.arange(size)) / size)
        between = Chains(now.position, *(a + fraction * (b - a) for a, b in zip(now[1:], target[1:], strict=True)))
        self.chains = between.take(self.rng.permutation(index))
        self.health = self.health._replace(stages=self.health.stages + 1)
        return float((np.bincount(index) ** 2).sum() / size)

    def _mix(self) -> tuple[Mixing, int, int]:
        """Move until the start is forgotten. Also gives the divergences and depth of the last two moves."""
        start = self.chains
        recent: list[nuts.Transition] = []
        self.metric = self.metric.adapted(start)
        factor = self.metric.factor()
        for move in range(1, (16 if self.heat == 1 else 6) * 2**self.caution + self.least_moves):
            if move == 1 or move > self.least_moves:
                self._jump()
            self.chains, transition = nuts.move(self.path, self.heat, self.chains, factor, self.step, self.rng)
            recent = [*recent[-1:], transition]
            self._adapt_step(transition.acceptance)
            if move >= self.least_moves and (mixed := mixing(start, self.chains)).settled:
                break
        self.health = self.health._replace(moves=self.health.moves + move)
        return mixed, sum(int(t.diverged.sum()) for t in recent), max(int(t.depth.max()) for t in recent)

    def _adapt_step(self, acceptance: float) -> None:
        """Rejections grow about as the step's square, so half of that correction is a stable one."""
        ratio = (1 - _ACCEPTANCE[self.caution]) / max(1 - acceptance, 1e-3)
        self.step = float(np.clip(self.step * (0.25 if acceptance < 0.2 else min(ratio**0.25, 2)), 1e-8, 2))

    def _jump(self) -> None:
        """Half the chains try a step by the difference of two of the others, which can carry them between modes."""
        movers, guides = self.rng.permutation(len(self.chains.position)).reshape(2, -1)
        position = self.chains.position
        step = position[self.rng.choice(guides, len(movers))] - position[self.rng.choice(guides, len(movers))]
        proposed = nuts.survey(self.path, self.heat, position[movers] + step)
        accept = self.rng.standard_exponential(len(movers)) > proposed.potential - self.chains.potential[movers]
        accept &= np.isfinite(proposed.gradient).all(-1)
        self.chains = Chains(*(part.copy() for part in self.chains))
        for part, new in zip(self.chains, proposed, strict=True):
            part[movers[accept]] = new[accept]

    def _advice(self, mixed: Mixing, diverging: bool, depth: int) -> str:
        assert self.path.model.latents is not None
        subject = f"site {self.path.model.latents.labels[mixed.worst]!r}" if mixed.worst >= 0 else "the density"
        if diverging:
            return (
                "NUTS still diverges at its smallest steps. Write hierarchical sites in non-centred form "
                "(loc + scale * a standard normal site), and replace jumps by smooth functions"
            )
        if depth >= nuts.MAX_DEPTH:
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
