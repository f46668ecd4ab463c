"""Exact inference where all the sites that are not conjugate are discrete, with few joint values."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy.special
from jax import lax

from ..inference.model import Model
from ..runtime.arrays import Array
from ..runtime.checks import ConvergenceError
from ..runtime.parallel import block_width
from ..spec.statistics import Statistics
from ..storage.archive import Arrays
from .base import Evidence, Health, Refit, Sampler, Trace


@dataclass(frozen=True)
class Enumeration(Sampler):
    """Its state is each joint value's log weight, which is computed afresh from all the data, so none is ever lost."""

    least_draws: int

    def init(self, model: Model, like: Statistics, rng: np.random.Generator) -> np.ndarray:
        return np.zeros(0)

    def update(self, model: Model, state: Any, statistics: Statistics, count: int, rng: np.random.Generator) -> Refit:
        assert model.latents is not None
        values = model.latents.layout.strata
        log_weights = np.asarray(_log_weights(model, statistics, values))
        draws = values[choose(log_weights, max(count, self.least_draws), rng)]
        return Refit(log_weights, draws[None], Health(ess=len(draws), distinct=len(draws), draws=len(draws)))

    def trace(self, model: Model, state: Any, chains: int, draws: int, rng: np.random.Generator) -> Trace:
        assert model.latents is not None
        chosen = choose(state, chains * draws, rng).reshape(chains, draws)
        return Trace(
            model.latents.layout.strata[chosen], {"lp": state[chosen], "diverging": np.zeros(chosen.shape, bool)}
        )

    def log_evidence(self, model: Model, state: Any, rng: np.random.Generator) -> Evidence:
        return Evidence(scipy.special.logsumexp(state), 0.0)

    def pack(self, state: np.ndarray) -> Arrays:
        return {"log_weights": state}

    def unpack(self, arrays: Arrays) -> np.ndarray:
        return arrays["log_weights"]


def choose(log_weights: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    """Independent draws of an index."""
    if np.isnan(log_weights).any() or np.isposinf(log_weights).any():
        raise ConvergenceError("the prior computes NaN or an infinite density for some value of its discrete sites")
    if not np.isfinite(log_weights).any():
        raise ConvergenceError("no value of the prior's discrete sites gives this experience a positive probability")
    return rng.choice(len(log_weights), count, p=scipy.special.softmax(log_weights))


@jax.jit
def _log_weights(model: Model, statistics: Statistics, values: Array) -> Array:
    def log_weight(position: Array) -> Array:
        assert model.latents is not None
        point = model.latents.at(position)
        prior = point.log_discrete + point.log_factor
        return jnp.where(prior == -jnp.inf, prior, prior + model.log_evidence(point, statistics))

    return lax.map(log_weight, values, batch_size=block_width(model.space.support.mask.size, len(values)))
