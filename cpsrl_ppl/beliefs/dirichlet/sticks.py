"""Dirichlet rows as short lists, for a prior that spreads a small total concentration evenly over many states.

Dirichlet(α + N) is, up to its sum, Gamma(N) on each observed successor plus Gamma(Σα) times a draw from the prior.
That draw is a Dirichlet process: break a stick again and again at Beta(1, Σα), and give each piece to a state chosen
uniformly (Sethuraman 1994). The pieces shrink geometrically, so a few dozen leave less than float32 can hold.
"""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...runtime import philox
from ...runtime.arrays import Array
from ...spec.support import Support
from .. import variates
from .observed import first_columns

_MISPLACED = 2.0**-32  # the most of a row that the pieces beyond its list may be expected to hold
_SLOTS = 48  # for a total concentration of about 1: 32 pieces, and room for what that prior expects to observe


class Sticks(NamedTuple):
    """Each row's list holds its observed successors, and then pieces of the stick."""

    observed: Array  # [S, A, slots]: a state, or S in the slots of pieces
    transition_counts: Array  # [S, A, S]
    mass: Array  # [S, A]: the prior's total concentration
    parts: variates.Partition  # the shapes of every slot, and two more for each row's Gamma(mass)
    fits_in_slots: Array  # no row has observed so many successors that too few slots are left


def slots_for(concentration: np.ndarray) -> int | None:
    """The length of a list, if the prior is of this kind and lists would be shorter than rows."""
    S, _, K = concentration.shape
    slots = _SLOTS << math.ceil(math.log2(max(concentration.sum(-1).max() / 1.1, 1)))
    return slots if slots < K == S and (concentration == concentration[..., :1]).all() else None


def gather(concentration: Array, transition_counts: Array, slots: int) -> Sticks:
    S = len(transition_counts)
    mass, observed = (
        S * concentration[..., 0],
        first_columns(transition_counts.reshape(-1, S), slots).reshape(S, -1, slots),
    )
    counts = jnp.take_along_axis(transition_counts, observed, -1, mode="fill", fill_value=0)
    pieces = (observed == S).sum(-1)
    misplaced = mass / (mass + counts.sum(-1)) * (mass / (mass + 1)) ** pieces
    shapes = jnp.concatenate([jnp.maximum(counts, 1), mass + 1, jnp.ones_like(mass)], axis=None)
    fits_in_slots = ((mass == 0) | ((pieces > 0) & (misplaced <= _MISPLACED))).all()
    mass = jnp.where(mass > 0, jnp.maximum(mass, variates.least(jnp.float32)), 0)
    return Sticks(observed, transition_counts, mass.astype(jnp.float32), variates.partition(shapes), fits_in_slots)


def draw_lists(key: Array, sticks: Sticks) -> tuple[Support, Array]:
    """Lists of successors, in which a state may repeat, and their float32 weights, which are not normalised."""
    (S, A, slots), (gamma_key, state_key) = sticks.observed.shape, jax.random.split(key)
    is_piece, mass = sticks.observed == S, sticks.mass[..., None]
    gammas = variates.partitioned_gamma(gamma_key, sticks.parts, jnp.float32)
    gammas, (boosted, drop) = gammas[: -2 * S * A].reshape(S, A, slots), gammas[-2 * S * A :].reshape(2, S, A, 1)

    # A piece's Gamma(1) variate E leaves exp(-E / mass) of the stick. The last piece takes all that is left.
    used = jnp.where(is_piece, gammas, 0) @ np.triu(np.ones((slots, slots), np.float32), 1)
    share = jnp.where(np.arange(slots) < slots - 1, -jnp.expm1(-gammas / mass), 1)
    drop = jnp.where(is_piece[..., :1], 0, drop)  # a row without data has any scale, and so need not underflow
    pieces = jnp.maximum(boosted * jnp.exp(-(drop + used) / mass) * share, variates.least(jnp.float32))
    weights = jnp.where(is_piece, jnp.where(mass > 0, pieces, 0), gammas)
    states = jnp.where(is_piece, philox.integers(state_key, (S, A, slots), S), sticks.observed)
    weights, states = lax.optimization_barrier((weights, states))
    return Support(states, jnp.ones(states.shape, bool)), weights


def draw_rows(key: Array, sticks: Sticks) -> Array:
    """`draw_lists` as dense rows. If some row does not fit its list, every entry gets its own gamma variate."""

    def whole() -> Array:
        shapes = sticks.mass[..., None] / len(sticks.mass) + sticks.transition_counts
        return variates.gamma(key, shapes, jnp.float32, by_rows=True)

    return lax.cond(sticks.fits_in_slots, lambda: Support.expand(*draw_lists(key, sticks)), whole)
