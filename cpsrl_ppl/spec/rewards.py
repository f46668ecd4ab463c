"""Reward distributions, which have an entry for each pair: their means, and their draws and densities at chosen pairs.

Most NumPyro families can be rebuilt at any entries from their parameters. The others become a `Pointwise`.
"""

import functools
import inspect
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from numpyro.distributions import Distribution, constraints

from ..runtime.arrays import Array, array_module, to_host
from .densities import log_probability
from .means import mean_of, unwrapped


class Pointwise(Distribution):
    """A table of independent distributions, given as functions of an entry's flat index.

    `index` says which entries this one holds, and sets its shape. The functions are pytrees that hold their own data.
    """

    pytree_data_fields = ("index", "means", "log_prob_of", "sample_of")
    pytree_aux_fields = ("discrete",)

    def __init__(
        self,
        index: Array,
        means: Array,
        log_prob_of: Callable[[Array, Array], Array],
        sample_of: Callable[[Array, Array], Array],
        discrete: bool,
    ) -> None:
        self.index, self.means, self.discrete = index, means, discrete
        self.log_prob_of, self.sample_of = log_prob_of, sample_of  # of (index, value), and of (index, key)
        super().__init__(np.shape(index), validate_args=False)

    @property
    def support(self) -> Any:
        return constraints.dependent(is_discrete=self.discrete, event_dim=0)

    @property
    def mean(self) -> Array:
        return array_module(self).ravel(self.means)[self.index]

    def log_prob(self, value: Array) -> Array:
        index, value = jnp.broadcast_arrays(self.index, jnp.asarray(value, float))
        return jax.vmap(self.log_prob_of)(index.ravel(), value.ravel()).reshape(index.shape)

    def sample(self, key: Array, sample_shape: tuple[int, ...] = ()) -> Array:
        index = jnp.broadcast_to(self.index, sample_shape + self.batch_shape)
        return jax.vmap(self.sample_of)(index.ravel(), jax.random.split(key, index.size)).reshape(index.shape)


def parameters_of(distribution: Distribution) -> dict[str, Array] | None:
    """The arguments from which its class would build it again, if those are all arrays. Compounds have none."""
    family: Any = type(distribution)
    names = distribution.arg_constraints.keys()
    if not names or names != _constructor_arguments(family):
        return None
    return {name: getattr(distribution, name) for name in names}


def scalar_parameters_of(distribution: Distribution) -> dict[str, Array] | None:
    """The same, if each entry of the distribution takes one number from each argument."""
    bounds = distribution.arg_constraints.values()
    scalar = all(constraints.is_dependent(each) or each.event_dim == 0 for each in bounds)
    return parameters_of(distribution) if scalar else None


def entries(rewards: Distribution, shape: tuple[int, ...], index: Array) -> Distribution:
    """The distribution at these flat indices into its table of this `shape`."""
    rewards = unwrapped(rewards)
    xp = array_module(rewards, index, vars(rewards))

    def chosen(table: Array) -> Array:
        return xp.broadcast_to(table, shape).ravel()[index]

    if isinstance(rewards, Pointwise):
        return Pointwise(chosen(rewards.index), rewards.means, rewards.log_prob_of, rewards.sample_of, rewards.discrete)
    if parameters := scalar_parameters_of(rewards):
        return type(rewards)(**{name: chosen(value) for name, value in parameters.items()}, validate_args=False)
    means = mean_of(rewards, shape)
    functions = Partial(_log_prob_in_table, rewards, means), Partial(_sample_in_table, rewards, means)
    return Pointwise(index, means, *functions, rewards.is_discrete)


def pointwise(rewards: Distribution, shape: tuple[int, ...], index: Array) -> Pointwise:
    """`entries`, always as a `Pointwise`, which remembers its shape however its parameters broadcast."""
    if isinstance(chosen := entries(rewards, shape, index), Pointwise):
        return chosen
    rewards, means = unwrapped(rewards), mean_of(rewards, shape)
    functions = Partial(_log_prob_of_entry, rewards, means), Partial(_sample_of_entry, rewards, means)
    return Pointwise(index, means, *functions, rewards.is_discrete)


def relaid(rewards: Array | Pointwise, convert: Callable[[Array], Array]) -> Array | Pointwise:
    """Rewards on transitions, in the layout that `convert` gives to a table."""
    if isinstance(rewards, Pointwise):
        return Pointwise(
            convert(rewards.index), rewards.means, rewards.log_prob_of, rewards.sample_of, rewards.discrete
        )
    return convert(rewards)


def sample_at(rewards: Distribution, shape: tuple[int, ...], key: Array, pairs: Array) -> Array:
    """One reward for each flat pair index."""
    return entries(rewards, shape, pairs).sample(key).astype(float)


def log_prob_at(rewards: Distribution, shape: tuple[int, ...], pairs: Array, values: Array) -> Array:
    """The log density of each value at its flat pair index."""
    return log_probability(entries(rewards, shape, pairs), values)


def stackable(rewards: Array | Distribution, shape: tuple[int, ...]) -> Any:
    """One MDP's rewards as a pytree whose arrays can be stacked, for `stacked` to make a batch of."""
    if not isinstance(rewards, Distribution):
        return rewards
    return entries(rewards, shape, np.arange(math.prod(shape)).reshape(shape))


def stacked(members: Any) -> Array | Distribution:
    """The rewards of a batch of MDPs, from `stackable` ones whose arrays have gained a first axis."""
    if isinstance(members, Pointwise):
        functions = Partial(_log_prob_in_member, members), Partial(_sample_in_member, members)
        index = np.arange(members.index.size).reshape(members.index.shape)
        return Pointwise(index, members.means, *functions, members.discrete)
    if isinstance(members, Distribution):  # built again, because it still has the batch shape of one member
        return to_host(type(members)(**parameters_of(members) or {}, validate_args=False))
    return members


@functools.cache
def _constructor_arguments(family: type) -> set[str]:
    names = set(inspect.signature(family).parameters)
    return names - {"validate_args", "is_sparse"} if "validate_args" in names else set()


def _log_prob_in_table(table: Distribution, means: Array, index: Array, value: Array) -> Array:
    return log_probability(table.expand(means.shape), value).ravel()[index]


def _sample_in_table(table: Distribution, means: Array, index: Array, key: Array) -> Array:
    return table.expand(means.shape).sample(key).ravel()[index]


def _log_prob_of_entry(table: Distribution, means: Array, index: Array, value: Array) -> Array:
    return log_prob_at(table, means.shape, index, value)


def _sample_of_entry(table: Distribution, means: Array, index: Array, key: Array) -> Array:
    return sample_at(table, means.shape, key, index)


def _member(members: Pointwise, index: Array) -> tuple[Pointwise, Array]:
    """The member that holds this entry of the batch, and the entry's index within it."""
    member = jax.tree.map(lambda array: jnp.asarray(array)[index // members.index[0].size], members)
    return member, jnp.ravel(members.index)[index]


def _log_prob_in_member(members: Pointwise, index: Array, value: Array) -> Array:
    member, own_index = _member(members, index)
    return member.log_prob_of(own_index, value)


def _sample_in_member(members: Pointwise, index: Array, key: Array) -> Array:
    member, own_index = _member(members, index)
    return member.sample_of(own_index, key)
