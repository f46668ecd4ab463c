"""A sweep over the discrete coordinates that are not enumerated, one at a time."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...inference.layout import Layout
from ...runtime.arrays import Array
from ..density import Chains, TemperedDensity
from ..hardware import over_chains
from .base import Kernel, Tuning

_LEAST_UPDATES = 16  # with few coordinates, each is updated several times in a sweep


class Gibbs(Kernel):
    """Each coordinate is offered another value, and takes it with its share of the two values' probability.

    For an indicator that is exactly its conditional distribution.
    """

    def applies_to(self, layout: Layout) -> bool:
        return layout.has_gibbs

    def move(
        self, density: TemperedDensity, beta: float, chains: Chains, tuning: Tuning, rng: np.random.Generator
    ) -> tuple[Chains, None]:
        layout = density.layout
        columns = rng.permutation(np.arange(layout.size)[layout.gibbs])
        columns = np.resize(columns, max(len(columns), _LEAST_UPDATES))
        low, high = layout.bounds[:, columns - layout.continuous]
        shape, size = (len(chains.potential), len(columns)), high - low + 1
        # Offers are symmetric. With bounds they wrap round, and half go anywhere; the others go a little way.
        nearby = rng.choice([-1, 1], shape) * np.ceil(rng.random(shape) * 4.0 ** rng.integers(4, size=shape))
        anywhere = np.ceil(rng.random(shape) * (np.where(np.isfinite(size), size, 2) - 1))
        offsets = np.where((size == 2) | (np.isfinite(size) & (rng.random(shape) < 0.5)), anywhere, nearby)
        sweep = functools.partial(_sweep, density, beta, columns, low, size)
        positions = over_chains(
            density.model, sweep, chains.position, chains.potential, offsets, rng.logistic(size=shape)
        )
        return density.chains_at(positions, beta), None


@jax.jit
@functools.partial(jax.vmap, in_axes=(None, None, None, None, None, 0, 0, 0, 0))
def _sweep(
    density: TemperedDensity,
    beta: Array,
    columns: Array,
    lows: Array,
    sizes: Array,
    position: Array,
    potential: Array,
    offsets: Array,
    thresholds: Array,
) -> Array:
    def update(chain: tuple[Array, Array], offer: tuple[Array, ...]) -> tuple[tuple[Array, Array], None]:
        (position, potential), (column, low, size, offset, threshold) = chain, offer
        value = position[column] + offset
        proposed = position.at[column].set(jnp.where(jnp.isfinite(size), low + (value - low) % size, value))
        new = density.potential(proposed, beta)
        accept = potential - new > threshold
        return (jnp.where(accept, proposed, position), jnp.where(accept, new, potential)), None

    return lax.scan(update, (position, potential), (columns, lows, sizes, offsets, thresholds))[0][0]
