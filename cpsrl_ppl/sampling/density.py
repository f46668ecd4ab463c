"""The density that chains sample, and the chains themselves."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..inference.layout import Layout
from ..inference.model import Model
from ..runtime.arrays import Array
from ..spec.statistics import Statistics
from .hardware import chains_at_once, over_chains, ready_for_calls
from .lanes import across_lanes
from .trajectory import Integrator, Noise, trajectories

DENSE_DIMENSIONS = 300  # up to this many continuous coordinates, covariances are whole matrices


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
    """Densities from the posterior given old data, at inverse temperature `beta` = 0, to that given new, at 1."""

    model: Model
    data: Statistics  # the new and the old, along a first axis, so that compiled code holds the likelihood once
    old_has_data: Array
    old_has_factors: Array  # not so at the very start, when the chains are plain draws from the sites

    @classmethod
    def of(cls, model: Model, old: Statistics, new: Statistics, old_has_factors: bool) -> "TemperedDensity":
        alike = (model.trimmed(seen, max(new.capacity, old.capacity)) for seen in (new, old))
        data = jax.tree.map(lambda *each: np.stack(each), *model.condensed(*alike))
        return ready_for_calls(model, cls(model, data, np.any(old.visits), np.bool_(old_has_factors)))

    def from_the_prior(self) -> "TemperedDensity":
        """With the same new data, and nothing before them."""
        return self._replace(old_has_data=np.False_, old_has_factors=np.False_)

    def potential(self, position: Array, beta: Array) -> Array:
        total = self._summed(lambda term: self._term(position, beta, term)[0], beta, jnp.zeros(()))
        return jnp.where(jnp.isfinite(total), total, jnp.inf)

    def evaluate(self, positions: Array, beta: Array) -> tuple[Array, Array, Array]:
        def each(term: Array) -> tuple[Array, Array, Array]:
            at = functools.partial(across_lanes, lambda position: self._term(position, beta, term))
            potentials, pull_back, forbidden = jax.vjp(at, positions, has_aux=True)
            return potentials, *pull_back(jnp.ones_like(potentials)), forbidden

        zeros = jnp.zeros(len(positions)), jnp.zeros_like(positions), jnp.zeros(len(positions), bool)
        total, gradient, forbidden = self._summed(each, beta, zeros)
        return jnp.where(jnp.isfinite(total), total, jnp.inf), gradient, forbidden

    @property
    def layout(self) -> Layout:
        assert self.model.latents is not None
        return self.model.latents.layout

    @property
    def data_size(self) -> int:
        """About how many numbers the likelihood reads."""
        data, model = self.data, self.model
        rewards = int(np.asarray(data.visits)[0].sum()) if data.raw_rewards else data.visits.size // 2
        return (0 if model.transitions else data.transition_counts.size // 2) + (0 if model.rewards else rewards)

    def chains_at(self, positions: np.ndarray, beta: float) -> Chains:
        """On the host, chains at these positions, with their potentials and gradients.

        They come from trajectories that go nowhere, so that the density is compiled only once.
        """
        integrator, potential, gradient, noise = _standstill(
            chains_at_once(self.model), self.layout.continuous, self.layout.size
        )

        def block(positions: np.ndarray) -> tuple[Array, Array]:
            return trajectories(self, beta, integrator, (positions, potential, gradient), noise)[0][1:3]

        return Chains(positions, *over_chains(self.model, block, positions))

    def _summed(self, function: Callable[[Array], Any], beta: Array, zeros: Any) -> Any:
        """Over the terms of the potential that count at this `beta`."""
        terms = 1 + (self.old_has_data & (beta < 1))
        return lax.fori_loop(0, terms, lambda term, total: jax.tree.map(jnp.add, total, function(term)), zeros)

    def _term(self, position: Array, beta: Array, term: Array) -> tuple[Array, Array]:
        """Term 0 of the potential is of the prior and the new data, and term 1 of the old data.

        Also whether a factor, or the range of the reward distribution, rules the position out.
        """
        assert self.model.latents is not None
        point = self.model.latents.at(position)
        data = jax.tree.map(
            lambda x: lax.dynamic_index_in_dim(x, term, 0, False, allow_negative_indices=False), self.data
        )
        factors = point.log_factor + point.log_discrete  # enumerated sites are held fixed, so they act as factors
        transitions, rewards = self.model.log_evidence_by_part(point, data)
        prior = point.log_prior + _weighted(jnp.where(self.old_has_factors, 1, beta), factors)
        evidence = _weighted(jnp.where(term == 0, beta, 1 - beta), transitions + rewards)
        forbidden = jnp.isneginf(factors + (rewards if self.model.keeps_raw_rewards else 0))
        return -(jnp.where(term == 0, prior, 0) + evidence), forbidden


def _weighted(weight: Array, log_density: Array) -> Array:
    return jnp.where(weight > 0, weight * log_density, 0)


@functools.lru_cache(maxsize=4)
def _standstill(chains: int, continuous: int, size: int) -> tuple[Any, ...]:
    """The other arguments of a trajectory with a step size of 0, on the device."""
    root = np.zeros((continuous,) * (2 if 0 < continuous <= DENSE_DIMENSIONS else 1))
    noise = Noise.draw(chains, continuous, np.random.default_rng(0))
    return Integrator(jax.device_put(root), 0.0, 1, 0), *jax.device_put(
        (np.zeros(chains), np.zeros((chains, size)), noise)
    )
