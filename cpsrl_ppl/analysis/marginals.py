"""Draws from a posterior at chosen pairs only, so that examining it costs little however large the MDP is."""

import functools
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions import Distribution

from ..beliefs.base import normalised
from ..inference.model import ConditionalPosterior, Model
from ..runtime.arrays import Array, sized_jit, wide_jit
from ..runtime.parallel import in_blocks
from ..runtime.streams import key_from, key_words
from ..sampling import sampler_for
from ..spec.mdp import MDP
from ..spec.means import mean_of
from ..spec.rewards import sample_at
from ..spec.statistics import Statistics

DRAWS = 59  # with the truth they make 60 ranks, of which the middle 54 are a 90% interval
PAYMENTS = 8  # single rewards simulated for each draw and pair
_CELLS = 2**14
_LEAST_PAIRS = 16


class Marginals(NamedTuple):
    """D draws at M pairs."""

    rows: Array  # [D, M, K]
    means: Array  # [D, M]: of the rewards
    paid: Array | None  # [D, PAYMENTS, M]: single rewards, if they are random
    noise: Array | None  # [D, M]: the rewards' standard deviation, if they are normal


class PosteriorParticles(NamedTuple):
    """A model, its data and posterior draws of its position. `positions` has no columns if every site is exact."""

    model: Model
    statistics: Statistics
    positions: np.ndarray

    def before_data(self, count: int, rng: np.random.Generator) -> "PosteriorParticles":
        """The prior, with this many positions. If it fits its scales to the data, it has those."""
        model, nothing = _fitted(self.model, self.statistics), self.statistics.cleared()
        sampler = sampler_for(model)
        refit = sampler.update(model, sampler.init(model, nothing, rng), nothing, count, rng)
        return PosteriorParticles(model, nothing, refit.positions[:count])

    @property
    def max_pairs(self) -> int:
        """How many pairs are cheap to draw hundreds of times."""
        S, A, K = self.model.space.support.shape
        return min(S * A, max(_CELLS // K, _LEAST_PAIRS))

    def at(self, pairs: np.ndarray, rng: np.random.Generator, blocks: int = 1) -> Marginals:
        """`blocks * DRAWS` draws at these flat pair indices."""
        positions = self.positions[np.arange(blocks * DRAWS) % len(self.positions)]
        rest = replace(self.model, transitions=None, rewards=None)
        posterior = ConditionalPosterior(rest, self.statistics, *_updated(self.model, self.statistics, pairs))
        draw = functools.partial(_draw, jax.device_put(posterior), pairs)
        return in_blocks(draw, DRAWS, key_words(rng, len(positions), 3), positions)

    def mean_rows(self) -> np.ndarray:
        """The expected rows `[S, A, K]`, over the first few positions."""
        count = 16 if self.model.transitions is None else 1
        return np.asarray(_mean_rows(self.model, self.statistics, self.positions[:count]))


_fitted = sized_jit(Model.fitted)


@sized_jit
def _mean_rows(model: Model, statistics: Statistics, positions: Array) -> Array:
    return lax.map(lambda position: model.given(statistics).beliefs(position)[0].mean(), positions).mean(0)


@sized_jit
def _updated(model: Model, seen: Statistics, pairs: Array) -> tuple[Any, Any]:
    """The beliefs that no position affects, with rows at just these pairs.

    A prior that fits its scales and the one that it fits give the same classes here, and so share `_draw`'s code.
    """
    rows, where = model.fitted(seen).transitions, jnp.divmod(pairs, model.space.shape[1])
    return rows and rows.update(seen).at(where), model.rewards and model.rewards.update(seen)


@wide_jit
def _draw(posterior: ConditionalPosterior, pairs: Array, words: Array, positions: Array) -> Marginals:
    model, shape = posterior.model, posterior.model.space.shape
    where = jnp.divmod(pairs, shape[1])

    def draw(inputs: tuple[Array, Array]) -> Marginals:
        (rows_key, rewards_key, pay_key), (transitions, belief) = inputs[0], posterior.beliefs(inputs[1])
        rows = normalised((posterior.transitions or transitions.at(where)).sample(rows_key, float).weights)
        rewards = belief.sample(rewards_key).rewards
        table = MDP.assemble(model.space, model.space.support.mask, rewards).reward_shape
        means = (mean_of(rewards, table) if isinstance(rewards, Distribution) else rewards)[where]
        means = means if means.ndim == 1 else jnp.where(rows > 0, rows * means, 0).sum(-1)
        if not isinstance(rewards, Distribution):
            return Marginals(rows, means, None, None)
        index = jnp.tile(pairs, (PAYMENTS, 1))
        if len(table) == 3:
            slot_key, pay_key = jax.random.split(pay_key)
            index = index * table[-1] + jax.random.categorical(slot_key, jnp.log(rows), shape=index.shape)
        noise = jnp.broadcast_to(rewards.scale, shape)[where] if type(rewards) is dist.Normal else None
        return Marginals(rows, means, sample_at(rewards, table, pay_key, index), noise)

    return lax.map(draw, (key_from(words), positions))
