"""The density that chains sample, and the chains themselves."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..inference.layout import Layout
from ..inference.model import Model
from ..runtime.arrays import Array
from ..runtime.parallel import in_blocks
from ..spec.statistics import Statistics

BLOCK = 32  # chains in one call of compiled code, so that one compilation serves any number of them


class Chains(NamedTuple):
    position: Array  # [chains, dimension]
    potential: Array  # minus the log density there
    gradient: Array  # of the potential

    def take(self, index: Array) -> "Chains":
        return Chains(*(part[index] for part in self))

    def accepting(self, movers: Array, proposed: "Chains", log_ratio: Array, rng: np.random.Generator) -> "Chains":
        """After the Metropolis rule has been applied to the proposals of these chains."""
        accept = (rng.standard_exponential(len(movers)) > -log_ratio) & np.isfinite(proposed.gradient).all(-1)
        moved = Chains(*(part.copy() for part in self))
        for part, new in zip(moved, proposed, strict=True):
            part[movers[accept]] = new[accept]
        return moved


class TemperedDensity(NamedTuple):
    """Densities from the posterior given `old`, at inverse temperature `beta` = 0, to that given `new`, at 1."""

    model: Model
    old: Statistics
    new: Statistics
    old_has_factors: Array  # not so at the very start, when the chains are plain draws from the sites

    @classmethod
    def of(cls, model: Model, old: Statistics, new: Statistics, old_has_factors: bool) -> "TemperedDensity":
        """On the device, where it stays for the many calls of a refit."""
        old, new = model.condensed(old, new)
        return jax.device_put(cls(model, old, new, np.bool_(old_has_factors)))

    def potential(self, position: Array, beta: Array) -> Array:
        assert self.model.latents is not None
        point = self.model.latents.at(position)

        factors = point.log_factor + point.log_discrete  # enumerated sites are held fixed, so they act as factors

        def earlier() -> Array:
            return self.model.log_evidence(point, self.old) + jnp.where(self.old_has_factors, factors, 0)

        new = jnp.where(beta > 0, self.model.log_evidence(point, self.new) + factors, 0)
        energy = -(point.log_prior + beta * new + (1 - beta) * lax.cond(beta < 1, earlier, lambda: jnp.zeros(())))
        return jnp.where(jnp.isfinite(energy), energy, jnp.inf)

    def is_forbidden(self, position: Array) -> Array:
        """Whether a factor, or the range of the reward distribution, rules this position out."""
        assert self.model.latents is not None
        point = self.model.latents.at(position)
        evidence = point.rewards.log_evidence(self.new) if self.model.keeps_raw_rewards else 0
        return jnp.isneginf(point.log_factor + point.log_discrete + evidence)

    @property
    def layout(self) -> Layout:
        assert self.model.latents is not None
        return self.model.latents.layout

    def chains_at(self, positions: np.ndarray, beta: float) -> Chains:
        """On the host, chains at these positions, with their potentials and gradients."""
        return Chains(positions, *in_blocks(functools.partial(potential_and_grad, self, beta), BLOCK, positions))


@jax.jit
def potential_and_grad(density: TemperedDensity, beta: Array, positions: Array) -> tuple[Array, Array]:
    return jax.vmap(jax.value_and_grad(density.potential), (0, None))(positions, beta)
