"""A prior's distributions, in forms that hold no code of the user's.

One of NumPyro's plain families is kept as its class and its parameters. Any other distribution, such as a mixture
or a class of the user's own, has the methods that we need traced along with the prior.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, is_traced, pytree, static
from ..runtime.streams import key_from
from ..spec.distributions import WithMean
from ..spec.domain import LARGEST_REWARD, RewardDomain
from ..spec.means import is_affine, mean_of, unwrapped
from ..spec.rewards import Pointwise, log_prob_at, parameters_of, sample_at, scalar_parameters_of
from . import coordinates
from .program import Program


@pytree
class Plain:
    """One of NumPyro's own families."""

    parameters: dict[str, Array]
    family: type[Distribution] = static()
    batch_shape: tuple[int, ...] = static()
    format_1: bool = static(default=False)

    def build(self) -> Distribution:
        return self.family(**self.parameters, validate_args=False).expand(self.batch_shape)

    def constrain(self, free: Array) -> tuple[Array, Array]:
        return coordinates.constrain(self.build(), free, self.format_1)

    def draw(self, key: Array) -> Array:
        return coordinates.draw(self.build(), key, self.format_1)

    def log_prob(self, value: Array) -> Array:
        return coordinates.log_prob(self.build(), value)


@pytree
class TracedSite:
    """The distribution of any other site. Its programs do what `Plain`'s methods do."""

    constrain: Program
    draw: Program
    log_prob: Program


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


class SiteInfo(NamedTuple):
    """What is known of a site once it has been traced."""

    shape: tuple[int, ...]
    coordinate_shape: tuple[int, ...]
    values: tuple[float, float] | None  # if it is discrete, the least and the greatest that any entry can take

    @classmethod
    def of(cls, distribution: Distribution, format_1: bool) -> "SiteInfo":
        low, high = _bounds(unwrapped(distribution))
        values = (float(np.min(low)), float(np.max(high))) if distribution.is_discrete else None
        return cls(distribution.shape(), coordinates.shape_of(distribution, format_1), values)

    @property
    def dtype(self) -> np.dtype:
        return np.dtype(int if self.values else float)


def capture_site(distribution: Distribution, info: SiteInfo, format_1: bool) -> Site:
    inner = unwrapped(distribution)
    if parameters := plain_parameters(inner):
        return Plain(parameters, type(inner), info.shape[: len(info.shape) - inner.event_dim], format_1)
    free, value = jax.ShapeDtypeStruct(info.coordinate_shape, float), jax.ShapeDtypeStruct(info.shape, info.dtype)
    return TracedSite(
        Program.of(lambda free: coordinates.constrain(distribution, free, format_1), free),
        Program.of(lambda key: coordinates.draw(distribution, key, format_1), _any_key()),
        Program.of(lambda value: coordinates.log_prob(distribution, value), value),
    )


def capture_rewards(rewards: Distribution, shape: tuple[int, ...]) -> Plain | TracedRewards:
    if scalar_parameters_of(rewards) and (parameters := plain_parameters(rewards)):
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


def fixed_domain(rewards: Distribution, shape: tuple[int, ...], pairs: tuple[int, int]) -> RewardDomain:
    """The distribution's support, bounds included. For rewards on transitions, the widest of each pair's."""

    def by_pair(bound: Array, widest: Callable[..., np.ndarray]) -> Array:
        bound = np.clip(bound, -LARGEST_REWARD, LARGEST_REWARD)
        return widest(np.broadcast_to(bound, shape).reshape(*pairs, -1), -1) if bound.ndim else float(bound)

    low, high = _bounds(rewards)
    return RewardDomain(by_pair(low, np.min), by_pair(high, np.max), bool(rewards.is_discrete))


def plain_parameters(distribution: Distribution) -> dict[str, Array] | None:
    """The parameters of one of NumPyro's own families, if it stores them all as arrays."""
    stored = [vars(distribution).get(name) for name in distribution.arg_constraints]
    are_arrays = all(isinstance(value, int | float | np.generic | np.ndarray | jax.Array) for value in stored)
    is_numpyros = type(distribution).__module__.startswith("numpyro.")
    takes_one_of_several = isinstance(distribution, dist.MultivariateNormal)
    return parameters_of(distribution) if is_numpyros and are_arrays and not takes_one_of_several else None


def _bounds(distribution: Distribution) -> tuple[np.ndarray, np.ndarray]:
    """Of the support. A bound that depends on a site is taken to be no bound."""
    inner: Any = unwrapped(distribution)
    if isinstance(inner, WithMean):
        return _bounds(inner.base)
    if is_affine(inner) and not is_traced([(each.loc, each.scale) for each in inner.transforms]):
        low, high = _bounds(inner.base_dist)
        for each in inner.transforms:
            ends = [np.asarray(each.loc) + np.asarray(each.scale) * end for end in (low, high)]
            low, high = np.minimum(*ends), np.maximum(*ends)
        return low, high
    support = inner.support
    if isinstance(support, type(dist.constraints.boolean)):
        return np.array(0.0), np.array(1.0)

    def bound(name: str, default: float) -> np.ndarray:
        value = getattr(support, name, default)
        return np.asarray(default if is_traced(value) else value, float)

    return bound("lower_bound", -np.inf), bound("upper_bound", np.inf)


def _any_key() -> Array:
    return jax.eval_shape(key_from, jax.ShapeDtypeStruct((2,), jnp.uint32))
