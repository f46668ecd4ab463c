"""One NUTS transition for each chain, from NumPyro's trajectory builder."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from ...runtime.arrays import Array
from ...runtime.parallel import in_blocks
from ...runtime.streams import key_from, key_words
from ..density import BLOCK, Chains, TemperedDensity
from .base import Kernel, TrajectoryInfo, Tuning

MAX_DEPTH = 10


class NUTS(Kernel):
    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, TrajectoryInfo]:
        momentum, words = (
            rng.standard_normal((len(chains.position), density.layout.continuous)),
            key_words(rng, len(chains.position)),
        )
        tuning = tuning._replace(modes=None)
        return in_blocks(functools.partial(_move, density, beta, tuning), BLOCK, chains, momentum, words)


def off_resonance(step_size: float) -> float:
    """This step size, or one a little smaller at which NUTS sees its U-turns in a round Gaussian of many dimensions.

    There every orbit takes 2π. A trajectory just short of half of that doubles to a whole one, and looks straight.
    """
    lengths = step_size * (2.0 ** np.arange(2, MAX_DEPTH) - 1) / np.pi
    resonant = lengths[(lengths > 0.85) & (lengths < 1.03)]
    return step_size * 0.85 / resonant[0] if len(resonant) else step_size


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, None, 0, 0, 0))
def _move(
    density: TemperedDensity, beta: Array, tuning: Tuning, chain: Chains, momentum: Array, words: Array
) -> tuple[Chains, TrajectoryInfo]:
    """The trajectory runs in whitened coordinates: offsets from the chain, which `root` turns into positions."""
    (root, inverse_root), d = tuning.factor, len(momentum)

    def times(matrix: Array, vector: Array) -> Array:
        return matrix @ vector if matrix.ndim == 2 else matrix * vector

    def padded(vector: Array) -> Array:
        """With zeros for the discrete coordinates."""
        return jnp.pad(vector, (0, len(chain.position) - d))

    def position(offset: Array) -> Array:
        return chain.position + padded(times(root, offset))

    _, leapfrog = velocity_verlet(lambda offset: density.potential(position(offset), beta), euclidean_kinetic_energy)
    start = IntegratorState(jnp.zeros_like(momentum), momentum, chain.potential, times(root.T, chain.gradient[:d]))
    mass, key = jnp.ones_like(momentum), key_from(words)
    tree = build_tree(leapfrog, euclidean_kinetic_energy, start, mass, tuning.step_size, key, max_tree_depth=MAX_DEPTH)
    moved = Chains(position(tree.z_proposal), tree.z_proposal_pe, padded(times(inverse_root.T, tree.z_proposal_grad)))
    # A trajectory that stops at a hard constraint has not diverged, and says nothing about the step size.
    ends = jnp.stack([tree.z_left, tree.z_right])
    hit_constraint = tree.diverging & jax.vmap(lambda end: density.is_forbidden(position(end)))(ends).any()
    steps, diverged = tree.num_proposals - hit_constraint, tree.diverging & ~hit_constraint
    return moved, TrajectoryInfo(tree.sum_accept_probs, steps, diverged, tree.depth, tree.z_proposal_energy)
