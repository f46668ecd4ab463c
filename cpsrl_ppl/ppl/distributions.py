"""A prior's distributions, in forms that hold no code of the user's.

One of NumPyro's plain families is kept as its class and its parameters. Any other distribution, such as a mixture
or a class of the user's own, has the methods that we need traced along with the prior.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, is_traced, pytree, static
from ..runtime.streams import key_from
from ..spec.domain import LARGEST_REWARD, RewardDomain
from ..spec.rewards import Pointwise, log_prob_at, mean_of, parameters_of, sample_at, scalar_parameters_of, unwrapped
from . import coordinates
from .program import Program


@pytree
class Plain:
    """One of NumPyro's own families."""

    parameters: dict[str, Array]
    family: type[Distribution] = static()
    batch_shape: tuple[int, ...] = static()

    def build(self) -> Distribution:
        return self.family(**self.parameters, validate_args=False).expand(self.batch_shape)

    def coordinate_shape(self) -> tuple[int, ...]:
        return coordinates.shape_of(self.build())

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return coordinates.constrain(self.build(), free)

    def draw(self, key: Array) -> Array:
        return coordinates.draw(self.build(), key)


@pytree
class TracedSite:
    """The distribution of any other site. Its programs do what `Plain`'s methods do."""

    constrain: Program
    draw: Program
    shape_of_coordinates: tuple[int, ...] = static()

    def coordinate_shape(self) -> tuple[int, ...]:
        return self.shape_of_coordinates


@pytree
class TracedRewards:
    """Any other distribution of rewards."""

    means: Array
    log_prob_of: Program
    sample_of: Program
    discrete: bool = static()

    def build(self) -> Distribution:
        index = np.arange(self.means.size).reshape(self.means.shape)
        return Pointwise(index, self.means, self.log_prob_of, self.sample_of, self.discrete)


type Site = Plain | TracedSite


def capture_site(distribution: Distribution) -> Site:
    inner = unwrapped(distribution)
    if _is_numpyros(inner) and (parameters := _given_parameters(inner)):
        batch_shape = distribution.shape()[: len(distribution.shape()) - inner.event_dim]
        return Plain(parameters, type(inner), batch_shape)
    shape = coordinates.shape_of(distribution)
    constrain = Program.of(functools.partial(coordinates.constrain, distribution), jax.ShapeDtypeStruct(shape, float))
    return TracedSite(constrain, Program.of(functools.partial(coordinates.draw, distribution), _any_key()), shape)


def capture_rewards(rewards: Distribution, shape: tuple[int, int]) -> Plain | TracedRewards:
    if _is_numpyros(rewards) and scalar_parameters_of(rewards) and (parameters := _given_parameters(rewards)):
        return Plain(parameters, type(rewards), rewards.batch_shape)

    def log_prob_of(pair: Array, value: Array) -> Array:
        return log_prob_at(rewards, shape, pair[None], value[None])[0]

    def sample_of(pair: Array, key: Array) -> Array:
        try:
            return sample_at(rewards, shape, key, pair[None])[0]
        except NotImplementedError:
            raise ValueError(f"the reward distribution {type(rewards).__name__} needs a `sample` method") from None

    pair, value = jax.ShapeDtypeStruct((), int), jax.ShapeDtypeStruct((), float)
    programs = Program.of(log_prob_of, pair, value), Program.of(sample_of, pair, _any_key())
    means = jax.lax.stop_gradient(mean_of(rewards, shape))  # no density reads them, and their gradient may be NaN
    return TracedRewards(means, *programs, rewards.is_discrete)


def fixed_domain(rewards: Distribution, shape: tuple[int, int]) -> RewardDomain:
    """The distribution's support, bounds included. A bound that depends on a site is taken to be no bound."""

    def bound(name: str, default: float) -> Array:
        value = getattr(rewards.support, name, default)
        if is_traced(value):
            return default
        value = np.clip(np.asarray(value, float), -LARGEST_REWARD, LARGEST_REWARD)
        return np.broadcast_to(value, shape) if value.ndim else float(value)

    whole = bool(rewards.is_discrete)
    return RewardDomain(bound("lower_bound", -LARGEST_REWARD), bound("upper_bound", LARGEST_REWARD), whole)


def _is_numpyros(distribution: Distribution) -> bool:
    return type(distribution).__module__.startswith("numpyro.")


def _given_parameters(distribution: Distribution) -> dict[str, Array] | None:
    """Its parameters, if it stores them all as arrays. Some families take any one of several, and derive the rest."""
    stored = [vars(distribution).get(name) for name in distribution.arg_constraints]
    are_arrays = all(isinstance(value, int | float | np.generic | np.ndarray | jax.Array) for value in stored)
    return parameters_of(distribution) if are_arrays and not isinstance(distribution, dist.MultivariateNormal) else None


def _any_key() -> Array:
    return jax.eval_shape(key_from, jax.ShapeDtypeStruct((2,), jnp.uint32))
