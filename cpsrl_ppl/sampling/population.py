"""Chains that move at one temperature until they have forgotten where they were, and the tuning of their moves."""

import enum
import functools
from dataclasses import dataclass

import numpy as np

from ..inference.draws import mdp_entries
from .density import Chains, TemperedDensity
from .gaussians import Gaussians
from .kernels import KERNELS
from .kernels.base import Kernel, TrajectoryInfo, Tuning
from .kernels.nuts import off_resonance
from .metric import Metric
from .mixing import Mixing, mixing
from .trajectory import COHORT, MAX_DEPTH

ACCEPTANCE = (0.8, 0.9, 0.96, 0.99)  # the targets for NUTS. After trouble, the sampler goes up a level
_STRAGGLERS = COHORT // 4  # until then, it does not wait for so few trajectories
_ROUND_DIMENSIONS = 32  # from so many on, a near-Gaussian density is all but a sphere
_LONG = 32  # leapfrog steps of a chain, beyond which moves are dear,
_DEAR = 2**13  # as they are beyond so many numbers read from the data and the position
_FARTHER = 4  # than NUTS goes, for a trajectory along a ridge
_REPEATS = 0.02  # the share of chains that may give the same draw again without calling for more moves


class Aim(enum.Enum):
    """What chains move for. They forget every coordinate if that is cheap, and else at least what their aim needs."""

    WEIGHTS = enum.auto()  # of the next stage, which depend on the potential
    PROOF = enum.auto()  # that they have reached the target: every coordinate, whatever it costs
    DRAWS = enum.auto()  # more of them, once that is proved: the potential, the MDP and the scalar sites


@dataclass
class Population:
    density: TemperedDensity
    beta: float
    chains: Chains
    metric: Metric
    step_size: float
    acceptance_level: int  # an index into `ACCEPTANCE`
    modes: Gaussians | None  # if there are several
    least_moves: int
    rng: np.random.Generator
    moves: int = 0  # so far

    def __post_init__(self) -> None:
        self.layout = self.density.layout
        self._cost = self.layout.size + self.density.data_size
        self.kernels = [kernel for kernel in KERNELS if kernel.applies_to(self.layout)]

    def tuning(self) -> Tuning:
        factor = self.metric.factor() if self.layout.continuous else np.zeros((2, 0))
        tuning = Tuning(factor, self.step_size, stragglers=0 if self.acceptance_level else _STRAGGLERS)
        if not (self.modes and self.beta == 1):
            return tuning
        # Mostly by the modes' estimated masses. Even shares let a chain leave a mode whose mass is underestimated,
        # and so does a component for the chains as they are, if their mode is far from Gaussian.
        proposal = self.modes.joined_by(self.modes._replace(log_weights=0 * self.modes.log_weights), 0.15)
        return tuning._replace(modes=proposal.joined_by(Gaussians.fitted(self.chains, factor), 0.1), peaks=self.modes)

    def move(self, tuning: Tuning, all_kernels: bool = True, idle: set[Kernel] | None = None) -> list[TrajectoryInfo]:
        """Apply each kernel once. Those in `idle` are left out, and any but NUTS joins them if it moves no chain."""
        infos = []
        for kernel in self.kernels:
            if (all_kernels or kernel.in_every_move) and kernel not in (idle or ()):
                before = self.chains.position
                self.chains, info = kernel.move(self.density, self.beta, self.chains, tuning, self.rng)
                infos += [info] if info else []
                if idle is not None and not info and np.array_equal(before, self.chains.position):
                    idle.add(kernel)
        return infos

    def mix(self, aim: Aim) -> tuple[Mixing, int, int]:
        """Move until the start is forgotten. Also gives the divergences and depth of the last two ordinary moves."""
        start, d, steps, on_ridge, far = self.chains, self.layout.continuous, 0.0, False, 0.0
        start_entries = functools.cache(lambda: self._entries(start))
        recent: list[TrajectoryInfo] = []
        idle: set[Kernel] | None = set() if aim is Aim.DRAWS else None
        self.metric = self.metric.adapted(start)
        tuning = self.tuning()
        for move in range(1, (16 if self.beta == 1 else 6) * 2**self.acceptance_level + self.least_moves):
            self.moves += 1
            # A quarter of a Gaussian's orbit gives an independent draw, at a third of the cost of going to the U-turn.
            is_early = move <= self.least_moves
            length = np.pi / 2 / self.step_size if is_early and aim is not Aim.PROOF else far
            for info in self.move(self._with_length(tuning, length), move == 1 or not is_early, idle):
                recent, steps = recent if far else [*recent[-1:], info], steps + info.steps.mean()
                self._adapt_step(info.acceptance)
            is_dear = aim is not Aim.PROOF and (steps >= _LONG or steps * self._cost >= _DEAR)
            repeats = aim is Aim.DRAWS and d and (start.position == self.chains.position).all(1).mean() > _REPEATS
            if move < (3 * self.least_moves if repeats else 1 if is_dear else self.least_moves):
                continue
            mixed = mixing(start, self.chains, d)
            if aim is Aim.DRAWS and steps >= _LONG and not mixed.settled:
                mixed = mixed._replace(settled=_settled(start_entries(), self._entries(self.chains)))
            if mixed.settled or (is_dear and aim is Aim.WEIGHTS and mixed.of_potential < 0.5):
                break
            # NUTS turns back with the quick coordinates, and so only diffuses along a ridge. Every other move goes on.
            on_ridge |= aim is Aim.PROOF and 0 <= mixed.worst < d and mixed.start_correlation > 0.4 + mixed.of_potential
            far = _FARTHER * recent[-1].steps.mean() if on_ridge and not far else 0
        depth = max((int(info.depth.max()) for info in recent), default=0)
        return mixed, sum(int(info.diverged.sum()) for info in recent), depth

    def _with_length(self, tuning: Tuning, steps: float) -> Tuning:
        """For trajectories of about so many steps, or for NUTS if that is 0. A fixed number could resonate."""
        if steps:
            jittered = round(np.clip(steps * self.rng.uniform(0.85, 1.25), 1, 2**MAX_DEPTH - 1))
            return tuning._replace(step_size=self.step_size, steps=jittered)
        is_round = self.layout.continuous >= _ROUND_DIMENSIONS
        return tuning._replace(step_size=off_resonance(self.step_size) if is_round else self.step_size)

    def _entries(self, chains: Chains) -> Chains:
        """The chains with entries of their MDPs in place of their positions."""
        assert self.density.model.latents is not None
        return chains._replace(position=mdp_entries(self.density.model.latents, chains.position))

    def _adapt_step(self, acceptance: float) -> None:
        """Rejections grow about as the step's square. To stay stable, make half of the correction that implies."""
        ratio = (1 - ACCEPTANCE[self.acceptance_level]) / max(1 - acceptance, 1e-3)
        self.step_size = float(np.clip(self.step_size * (0.25 if acceptance < 0.2 else min(ratio**0.25, 2)), 1e-8, 2))


def _settled(start: Chains, end: Chains) -> bool:
    """In the columns that vary."""
    varying = np.ptp(start.position, axis=0) > 1e-9 * abs(start.position).max(0)
    before, after = (each._replace(position=each.position[:, varying]) for each in (start, end))
    return bool(varying.any()) and mixing(before, after, int(varying.sum())).settled
