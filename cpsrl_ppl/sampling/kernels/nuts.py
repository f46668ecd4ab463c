"""One transition of NUTS for each chain, or of Hamiltonian Monte Carlo if the length is given."""

import functools

import numpy as np

from ..density import Chains, TemperedDensity
from ..hardware import over_chains
from ..trajectory import MAX_DEPTH, Integrator, Noise, trajectories
from .base import Kernel, TrajectoryInfo, Tuning
from .rescale import in_neck


class NUTS(Kernel):
    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, TrajectoryInfo]:
        noise = Noise.draw(len(chains.position), density.layout.continuous, rng, not tuning.steps)
        integrator = Integrator(tuning.factor[0], float(tuning.step_size), tuning.steps, tuning.stragglers)
        block = functools.partial(trajectories, density, beta, integrator)
        (*moved, energy), tally = over_chains(density.model, block, tuple(chains), noise)
        # A trajectory that stops at a hard constraint has not diverged, and that step says nothing about the step size.
        accepted, steps, diverged, blocked = tally.T
        depth = np.log2(steps + blocked).astype(int) + 1
        if (diverged := diverged > 0).any():
            diverged &= ~in_neck(density, chains)
        return Chains(*moved), TrajectoryInfo(accepted, steps, diverged, depth, energy)


def off_resonance(step_size: float) -> float:
    """This step size, or one a little smaller at which NUTS sees its U-turns in a round Gaussian of many dimensions.

    There every orbit takes 2π. A trajectory just short of half of that doubles to a whole one, and looks straight.
    """
    lengths = step_size * (2.0 ** np.arange(2, MAX_DEPTH) - 1) / np.pi
    resonant = lengths[(lengths > 0.85) & (lengths < 1.03)]
    return step_size * 0.85 / resonant[0] if len(resonant) else step_size
