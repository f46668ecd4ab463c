"""The compiled steps of the sampler: prior draws, the tempered potential, and one NUTS transition per chain.

Each works on blocks of a fixed size, so one compilation serves any number of chains and any experience.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer.hmc_util import IntegratorState, build_tree, euclidean_kinetic_energy, velocity_verlet

from ..core.experience import Experience
from ..core.runtime import Array, joined
from .latents import Latents
from .model import Model

BLOCK = 32
MAX_DEPTH = 10


class Path(NamedTuple):
    """Densities from the posterior of `old`, at heat 0, to that of `new`, at heat 1."""

    model: Model
    old: Experience
    new: Experience
    old_has_factors: Array  # not so at the very start, when the chains are plain draws from the sites

    def potential(self, position: Array, heat: Array) -> Array:
        assert self.model.latents is not None
        point = self.model.latents.at(position)

        def earlier() -> Array:
            return self.model.log_evidence(point, self.old) + jnp.where(self.old_has_factors, point.log_factor, 0)

        new = jnp.where(heat > 0, self.model.log_evidence(point, self.new) + point.log_factor, 0)
        energy = -(point.log_prior + heat * new + (1 - heat) * lax.cond(heat < 1, earlier, lambda: jnp.zeros(())))
        return jnp.where(jnp.isfinite(energy), energy, jnp.inf)

    def is_forbidden(self, position: Array) -> Array:
        """Whether a factor, or the range of the reward distribution, rules this position out."""
        assert self.model.latents is not None
        point = self.model.latents.at(position)
        evidence = point.rewards.log_evidence(self.new) if "observations" in self.model.statistics else 0
        return jnp.isneginf(point.log_factor + evidence)


class Chains(NamedTuple):
    position: Array  # [chains, dimension]
    potential: Array
    gradient: Array

    def take(self, index: Array) -> "Chains":
        return Chains(*(part[index] for part in self))


class Transition(NamedTuple):
    accepted: Array  # the acceptance probabilities of its steps, summed
    steps: Array
    diverged: Array
    depth: Array

    @property
    def acceptance(self) -> float:
        taken = self.steps > 0
        return float(np.nan_to_num(self.accepted[taken] / self.steps[taken]).sum() / max(taken.sum(), 1))


def prior_positions(latents: Latents, rng: np.random.Generator, count: int) -> np.ndarray:
    return _in_blocks(functools.partial(_draw, latents), _key_words(rng, -(-count // BLOCK) * BLOCK))[:count]


def survey(path: Path, heat: float, positions: np.ndarray) -> Chains:
    return Chains(positions, *_in_blocks(functools.partial(_survey, path, heat), positions))


def move(
    path: Path, heat: float, chains: Chains, factor: np.ndarray, step: float, rng: np.random.Generator
) -> tuple[Chains, Transition]:
    """One transition of each chain, whitened by `factor`: a matrix or a diagonal, stacked on its inverse."""
    momentum, words = rng.standard_normal(chains.position.shape), _key_words(rng, len(chains.position))
    return _in_blocks(functools.partial(_move, path, heat, factor, step), chains, momentum, words)


def _key_words(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(2**32, size=(count, 2), dtype=np.uint32)


def _key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _in_blocks(function: Callable[..., Any], *arrays: Any) -> Any:
    starts = range(0, len(jax.tree.leaves(arrays)[0]), BLOCK)
    results = [function(*jax.tree.map(lambda x, i=i: x[i : i + BLOCK], arrays)) for i in starts]
    return joined(results)


@functools.partial(jax.jit, static_argnums=0)
def _draw(latents: Latents, words: Array) -> Array:
    return jax.vmap(latents.draw)(_key(words))


@jax.jit
def _survey(path: Path, heat: Array, positions: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(path.potential), (0, None))(positions, heat)


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, None, None, 0, 0, 0))
def _move(
    path: Path, heat: Array, factor: Array, step: Array, chain: Chains, momentum: Array, words: Array
) -> tuple[Chains, Transition]:
    def times(matrix: Array, vector: Array) -> Array:
        return matrix @ vector if matrix.ndim == 2 else matrix * vector

    def position(offset: Array) -> Array:
        return chain.position + times(factor[0], offset)

    _, leapfrog = velocity_verlet(lambda offset: path.potential(position(offset), heat), euclidean_kinetic_energy)
    start = IntegratorState(jnp.zeros_like(momentum), momentum, chain.potential, times(factor[0].T, chain.gradient))
    tree = build_tree(
        leapfrog, euclidean_kinetic_energy, start, jnp.ones_like(momentum), step, _key(words), max_tree_depth=MAX_DEPTH
    )
    moved = Chains(position(tree.z_proposal), tree.z_proposal_pe, times(factor[1].T, tree.z_proposal_grad))
    # A trajectory that stops at a hard constraint has not diverged, and says nothing about the step size.
    walled = (
        tree.diverging
        & jax.vmap(lambda end: path.is_forbidden(position(end)))(jnp.stack([tree.z_left, tree.z_right])).any()
    )
    return moved, Transition(tree.sum_accept_probs, tree.num_proposals - walled, tree.diverging & ~walled, tree.depth)
