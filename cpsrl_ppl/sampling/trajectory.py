"""NUTS (Hoffman and Gelman 2014, in the multinomial form of Betancourt 2017) for a block of chains in lockstep.

All chains take the same step of the same doubling at once, so a tree's bookkeeping is done once for the block. Random
numbers come from the host, and the density appears in one place. So the program is small, and quick to compile.
"""

import functools
from typing import Any, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..runtime.arrays import Array

MAX_DEPTH = 10
COHORT = 32  # chains that stop waiting for their longest trajectories together
_DIVERGENT = 600.0  # an error in the energy. Its exponential still fits in a float
# A block is too small to share among cores, which take whole blocks instead.
_ONE_THREAD: dict[str, Any] = {
    "xla_cpu_multi_thread_eigen": False,
    "xla_disable_hlo_passes": "cpu-parallel-task-assigner",
    "xla_cpu_prefer_vector_width": 512,
}


class Target(Protocol):
    def evaluate(self, positions: Array, beta: Array) -> tuple[Array, Array, Array]:
        """The potentials, their gradients, and whether a hard constraint rules each position out."""


class Integrator(NamedTuple):
    root: Array  # of the covariance of the continuous coordinates, as a matrix or a diagonal
    step_size: Array  # 0 only evaluates the density where the chains are
    steps: Array  # if not 0, plain Hamiltonian Monte Carlo in place of NUTS: the end of so many steps is proposed
    stragglers: Array  # a cohort stops doubling once no more than this many of its chains would go on


class Noise(NamedTuple):
    momentum: Array  # [chains, continuous coordinates]
    uniforms: Array  # [chains, ...]: for each doubling's direction, for its acceptance, and for each of its steps

    @classmethod
    def draw(cls, chains: int, dimension: int, rng: np.random.Generator, is_nuts: bool = True) -> Self:
        """A trajectory of a fixed length makes no choice among its steps."""
        uniforms = np.zeros((chains, 2 * MAX_DEPTH + 2 ** (MAX_DEPTH - 1)), np.float32)
        chosen = uniforms if is_nuts else uniforms[:, : 2 * MAX_DEPTH]
        chosen[...] = rng.random(chosen.shape, np.float32)
        return cls(rng.standard_normal((chains, dimension)), uniforms)


class _End(NamedTuple):
    """One end of each trajectory, in whitened coordinates, with its momentum pointing outwards."""

    offset: Array  # from the start
    momentum: Array
    gradient: Array


class _Tree(NamedTuple):
    tip: _End  # the end that grows
    sample: tuple[Array, Array, Array, Array]  # a position, its potential, its gradient and its energy
    weight: Array  # the density of its points, summed, as a multiple of the start's
    growing: Array
    tally: Array  # [chains, 4], over the steps taken: acceptance probabilities, steps, divergences, constraints hit


@functools.partial(jax.jit, compiler_options=_ONE_THREAD)
def trajectories(
    target: Target, beta: Array, integrator: Integrator, start: tuple[Array, Array, Array], noise: Noise
) -> tuple[tuple[Array, Array, Array, Array], Array]:
    """From positions, potentials and gradients, the next ones with their energies, and the tally of `_Tree`.

    When a chain stops does not depend on which point of its trajectory was the start. So cutting off the stragglers
    by the state of their cohort leaves the density of all the chains exactly as it is.
    """
    (root, step, fixed_steps, stragglers), (origin, potential, gradient) = integrator, start
    (count, d), is_nuts = noise.momentum.shape, fixed_steps == 0
    start_energy = potential + _dot(noise.momentum, noise.momentum) / 2

    def times(rows: Array, matrix: Array) -> Array:
        return rows @ matrix if matrix.ndim == 2 else rows * matrix

    def uniform(index: Array) -> Array:
        return lax.dynamic_index_in_dim(noise.uniforms, index, 1, False, allow_negative_indices=False)

    def add_step(state: tuple[Array, _Tree, Array]) -> tuple[Array, _Tree, Array]:
        n, tree, firsts = state
        midway = tree.tip.momentum - step / 2 * tree.tip.gradient
        offset = tree.tip.offset + step * midway
        position = origin + jnp.pad(times(offset, root.T), ((0, 0), (0, origin.shape[1] - d)))
        potential, gradient, forbidden = target.evaluate(position, beta)
        whitened = times(gradient[:, :d], root)
        tip = _End(offset, midway - step / 2 * whitened, whitened)
        energy = potential + _dot(tip.momentum, tip.momentum) / 2
        stable = energy - start_energy < _DIVERGENT
        own = jnp.where(stable, jnp.exp(jnp.minimum(start_energy - energy, _DIVERGENT)), 0)
        weight = jnp.where(is_nuts, tree.weight, 0) + own
        # Only one doubling's choice is kept, so they can all use the same uniforms.
        sample = _where(
            uniform(2 * MAX_DEPTH + n) * weight <= own, (position, potential, gradient, energy), tree.sample
        )
        met = jnp.stack([jnp.minimum(own, 1), stable | ~forbidden, ~stable & ~forbidden, ~stable & forbidden], 1)
        firsts, turned = _turns_within(jnp.where(is_nuts, n, 0), tip, firsts)
        tally = tree.tally + jnp.where(tree.growing[:, None], met, 0)
        return n + 1, _Tree(tip, sample, weight, tree.growing & stable & ~turned, tally), firsts

    def double(state: tuple[Array, _Tree, _End, Array]) -> tuple[Array, _Tree, _End, Array]:
        depth, old, tail, firsts = state
        tip, tail = _where(uniform(depth) < 0.5, (old.tip, tail), (tail, old.tip))
        _, new, firsts = lax.while_loop(
            lambda state: (state[0] < jnp.where(is_nuts, 1 << depth, fixed_steps)) & state[1].growing.any(),
            add_step,
            (0, old._replace(tip=tip, weight=jnp.zeros(count)), firsts),
        )
        accept = new.growing & (uniform(MAX_DEPTH + depth) * old.weight < new.weight) | (step == 0)
        turned = _turns(new.tip.offset - tail.offset, -tail.momentum, new.tip.momentum)
        growing = new.growing & ~turned & is_nuts
        growing &= jnp.repeat(growing.reshape(-1, COHORT).sum(1) > stragglers, COHORT)
        tree = _Tree(new.tip, _where(accept, new.sample, old.sample), old.weight + new.weight, growing, new.tally)
        return depth + 1, tree, tail, firsts

    tip = _End(jnp.zeros((count, d)), noise.momentum, times(gradient[:, :d], root))
    tree = _Tree(tip, (*start, start_energy), jnp.ones(count), jnp.ones(count, bool), jnp.zeros((count, 4)))
    state = 0, tree, tip._replace(momentum=-tip.momentum), jnp.zeros((MAX_DEPTH, 2, count, d))
    tree = lax.while_loop(lambda state: (state[0] < MAX_DEPTH) & state[1].growing.any(), double, state)[1]
    return tree.sample, tree.tally


def _turns_within(n: Array, tip: _End, firsts: Array) -> tuple[Array, Array]:
    """Whether any of the subtrees that end at a doubling's step n makes a U-turn.

    `firsts` is a stack of the first points of the subtrees that are still open (Phan, Pradhan and Jankowiak 2019).
    """
    height = lax.population_count(n)
    firsts = lax.dynamic_update_index_in_dim(firsts, jnp.stack(tip[:2]), height, 0, allow_negative_indices=False)

    def check(level: Array, turned: Array) -> Array:
        offset, momentum = lax.dynamic_index_in_dim(firsts, level, 0, False, allow_negative_indices=False)
        return turned | _turns(tip.offset - offset, momentum, tip.momentum)

    return firsts, lax.fori_loop(lax.population_count(n + 1) - 1, height, check, jnp.zeros(len(tip.offset), bool))


def _turns(span: Array, first: Array, last: Array) -> Array:
    return jnp.minimum(_dot(span, first), _dot(span, last)) <= 0


def _dot(a: Array, b: Array) -> Array:
    return (a * b).sum(-1)


def _where(chosen: Array, these: Any, those: Any) -> Any:
    """For each chain, its part of one pytree or of the other."""
    return jax.tree.map(lambda a, b: jnp.where(chosen if a.ndim == 1 else chosen[:, None], a, b), these, those)
