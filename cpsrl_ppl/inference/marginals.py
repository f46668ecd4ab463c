"""Draws from a belief at chosen pairs only, so that examining it costs little however large the MDP is."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions import Distribution

from ..core.experience import Experience
from ..core.rewards import mean_of, sample_at, unwrapped
from ..core.runtime import Array, joined
from . import nuts, population
from .beliefs import DirichletRows
from .latents import Latents
from .model import Model

DRAWS = 59  # with the truth they make 60 ranks, of which the middle 54 are a 90% interval
PAYMENTS = 8
_CELLS = 2**14
_LEAST_PAIRS = 16


class Marginals(NamedTuple):
    """D draws at M pairs."""

    rows: Array  # [D, M, K]
    means: Array  # [D, M]: of the rewards
    paid: Array | None  # [D, PAYMENTS, M]: single rewards, if they are random
    noise: Array | None  # [D, M]: the rewards' standard deviation, if they are normal


class Belief(NamedTuple):
    """A model given experience, with draws of its latent sites. Where it has none, they have no columns."""

    model: Model
    experience: Experience
    positions: np.ndarray

    @classmethod
    def prior(cls, model: Model, like: Experience, count: int, rng: np.random.Generator) -> "Belief":
        """Before any experience, in the form of `like` so that nothing compiles again."""
        room = len(like.observations.values) if like.observations else 0
        nothing = model.trimmed(Experience.empty(model.space), room)
        if not model.latents:
            return cls(model, nothing, np.zeros((count, 0)))
        draws = population.refit(model, population.start(model, like, rng), nothing, count, rng)[1]
        return cls(model, nothing, draws.reshape(-1, model.dimension)[:count])

    @property
    def room(self) -> int:
        """How many pairs are cheap to draw hundreds of times."""
        S, A, K = self.model.space.support.shape
        return min(S * A, max(_CELLS // K, _LEAST_PAIRS))

    def at(self, pairs: np.ndarray, rng: np.random.Generator, blocks: int = 1) -> Marginals:
        """`blocks * DRAWS` draws at these flat pair indices."""
        positions = self.positions[np.arange(blocks * DRAWS).reshape(blocks, DRAWS) % len(self.positions)]
        model, experience = jax.device_put((self.model, self.experience))
        parts = [_draw(model, experience, rng.integers(2**31), block, pairs) for block in positions]
        return joined(parts)

    def mean_rows(self) -> np.ndarray:
        """The expected rows `[S, A, K]`, over the first few positions."""
        count = 16 if self.model.rows is None else 1
        return np.asarray(_mean_rows(self.model, self.experience, self.positions[:count]))

    def log_density(self) -> np.ndarray:
        """What NUTS samples, up to a constant, at each position."""
        path, count = nuts.Path(self.model, self.experience, self.experience, np.True_), len(self.positions)
        padded = self.positions[np.arange(count + -count % nuts.BLOCK) % count]
        return -nuts.survey(jax.device_put(path), 1.0, padded).potential[:count]


def sampled_sites(latents: Latents, positions: np.ndarray) -> dict[str, np.ndarray]:
    """The sites that NUTS samples, as `[positions, entries]`."""
    return {name: np.reshape(value, (len(positions), -1)) for name, value in _sites(latents, positions).items()}


@functools.partial(jax.jit, static_argnums=0)
def _sites(latents: Latents, positions: Array) -> dict[str, Array]:
    return jax.vmap(lambda position: latents.at(position).values)(positions)


def _normalised(weights: Array) -> Array:
    total = weights.sum(-1, keepdims=True)
    return weights / jnp.where(total > 0, total, 1)


@jax.jit
def _mean_rows(model: Model, experience: Experience, positions: Array) -> Array:
    def mean(position: Array) -> Array:
        rows = model.given(experience).beliefs(position)[0]
        return _normalised(rows.concentration if isinstance(rows, DirichletRows) else rows.rows)

    return lax.map(mean, positions).mean(0)


@jax.jit
def _draw(model: Model, experience: Experience, seed: Array, positions: Array, pairs: Array) -> Marginals:
    posterior, shape = model.given(experience), model.space.shape
    where = jnp.divmod(pairs, shape[1])

    def draw(inputs: tuple[Array, Array]) -> Marginals:
        (rows_key, rewards_key, pay_key), (belief, rewards) = inputs[0], posterior.beliefs(inputs[1])
        if isinstance(belief, DirichletRows):
            rows = _normalised(DirichletRows(belief.concentration[where]).draw(rows_key, float))
        else:
            rows = _normalised(belief.rows[where].astype(float))
        payoffs = rewards.draw(rewards_key)[0]
        if not isinstance(payoffs, Distribution):
            known = payoffs[where]
            return Marginals(
                rows, known if known.ndim == 1 else jnp.where(rows > 0, rows * known, 0).sum(-1), None, None
            )
        paid = sample_at(payoffs, shape, pay_key, jnp.tile(pairs, PAYMENTS)).reshape(PAYMENTS, -1)
        normal = type(family := unwrapped(payoffs)) is dist.Normal
        noise = jnp.broadcast_to(family.scale, shape)[where] if normal else None
        return Marginals(rows, mean_of(payoffs, shape)[where], paid, noise)

    return lax.map(draw, (jax.random.split(jax.random.key(seed, impl="threefry2x32"), (len(positions), 3)), positions))
