"""A finite Markov decision process, or a batch of them."""

import math
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, aligned_copy, array_module, is_traced, to_host, with_float64
from ..runtime.checks import first_true_index
from .mdp_spec import SUM_TOLERANCE, MDPSpec, checked_names, make_spec
from .means import mean_of, unwrapped
from .rewards import Pointwise, entries, pointwise, relaid
from .support import Support
from .toy_text import read_model

if TYPE_CHECKING:
    import networkx as nx

ROUNDING = 1e-6  # how far below zero float32 can round a probability
_UNDERFLOW = 1e-36  # NumPyro draws such a number, and never 0, for a concentration of 0
_BATCH = "for groups that share their transitions, give jnp.broadcast_to(transitions, (G, S, A, S))"


@jax.tree_util.register_pytree_node_class
class MDP:
    """A finite MDP with S states and A actions. Leading axes on `transitions` make a batch.

    Args:
        transitions: probabilities `[S, A, S]`, or `[S, A, K]` in the layout of `support`.
        rewards: `[S, A]` or shaped like `transitions`. An array is known, and a NumPyro distribution is random.
        initial: the start distribution `[S]`, uniform by default.
        allowed: a mask `[S, A]` of the actions that exist. Rows of the others are ignored.
        terminal: a mask `[S]` of states that pay nothing and are never left. Their rows are ignored.
        support: the possible transitions, as a `Support`, a mask `[S, A, S]` or a networkx graph.
        state_names, action_names: labels for every output.
        group_names: for a batch `[G]` that gives each group of agents an MDP of its own.
    """

    space: MDPSpec
    rows: Array  # [..., S, A, K]
    reward_model: Array | Distribution  # over [..., S, A], or [..., S, A, K] for rewards on transitions
    dense_rows: Array | None = None  # traced rows [..., S, A, S] as they were given, if `rows` holds only their support
    given_distribution: Distribution | None = None  # the rewards as they were given, which a trace reads the support of

    def __init__(
        self,
        transitions: Any,
        rewards: Any,
        initial: Any = None,
        allowed: Any = None,
        *,
        terminal: Any = None,
        support: "Support | nx.Graph | Any" = None,
        state_names: Iterable[Hashable] | None = None,
        action_names: Iterable[Hashable] | None = None,
        group_names: Iterable[Hashable] | None = None,
    ) -> None:
        rows = _numbers("transitions", transitions)
        action_names = tuple(action_names) if isinstance(action_names, Iterator) else action_names
        support = _support_of(rows, support, action_names)
        self.space = make_spec(support, initial, allowed, terminal, state_names, action_names)
        if group_names is not None:
            self.space = replace(self.space, group_names=_group_names(group_names, rows.shape))
        if not is_traced((rows, self.space)):
            self.check_rows(rows)
            rows = without_rounding(rows)
        self.rows = rows if rows.shape[-1] == support.shape[-1] else support.compress(rows)
        if not is_traced((rows, self.space)) and not support.mask.all():
            self.rows *= support.mask
        if self.rows is not rows and is_traced(rows):
            self.dense_rows = rows
        self.reward_model = self._reward_model_of(rewards)
        if isinstance(rewards, Distribution):
            self.given_distribution = rewards
        if not is_traced(
            (self, getattr(rewards, "__dict__", None))
        ):  # a user's class may keep arrays outside its pytree
            self.check_rewards()

    @classmethod
    def assemble(cls, space: MDPSpec, rows: Array, reward_model: Array | Distribution) -> Self:
        """From parts that are already in the stored form, unchecked."""
        mdp = object.__new__(cls)
        mdp.space, mdp.rows, mdp.reward_model = space, rows, reward_model
        return mdp

    @classmethod
    def from_gymnasium(cls, env: Any) -> Self:
        """The model that a Gymnasium toy-text environment, or its id, publishes as `env.unwrapped.P`."""
        return cls(**read_model(env))

    def tree_flatten(self) -> tuple[tuple[Any, ...], None]:
        return (self.space, self.rows, self.reward_model), None

    @classmethod
    def tree_unflatten(cls, _: None, parts: tuple[Any, ...]) -> Self:
        return cls.assemble(*parts)

    # Properties give float arrays as new views, `[...]`, never as our own array objects. JAX caches its conversion of
    # an array object, so if a user's code had converted ours to float32, we would later get that in place of float64.

    @property
    def batch_shape(self) -> tuple[int, ...]:
        return self.rows.shape[:-3]

    @property
    def transitions(self) -> Array:
        """Dense probabilities `[..., S, A, S]`, in which terminal states loop to themselves."""
        dense = self.support.expand(self.rows)[...]
        if not is_traced(self) and not self.terminal.any():
            return dense
        return array_module(self).where(self.terminal[:, None, None], np.eye(len(self.terminal))[:, None], dense)

    @property
    def rewards(self) -> Array | Distribution:
        """The rewards in the form that they were given, dense where they are on transitions."""
        rewards = relaid(self.reward_model, self.support.expand) if self.pays_on_transitions else self.reward_model
        if isinstance(rewards, Distribution):
            return rewards if self.pays_on_transitions else rewards.expand(self.reward_shape)
        return rewards[...]

    @property
    def pays_on_transitions(self) -> bool:
        """A distribution over transitions is always held as a `Pointwise`, whose index shows its shape."""
        table = self.reward_model.index if isinstance(self.reward_model, Pointwise) else self.reward_model
        return getattr(table, "ndim", 0) == self.rows.ndim

    @property
    def reward_shape(self) -> tuple[int, ...]:
        return self.rows.shape if self.pays_on_transitions else self.rows.shape[:-1]

    @property
    @with_float64
    def mean_rewards(self) -> Array:
        """Expected rewards `[..., S, A]`; zero in terminal states and for masked actions."""
        xp, mean = array_module(self), self.reward_model
        if isinstance(mean, Distribution):
            mean = mean_of(mean, self.reward_shape)
        if self.pays_on_transitions:
            total = self.rows.sum(-1).astype(float)
            mean = (self.rows * xp.where(self.rows > 0, mean, 0)).sum(-1) / xp.where(total > 0, total, 1)
        return xp.where(self.space.playable, mean, 0.0)

    @property
    def support(self) -> Support:
        return self.space.support

    @property
    def initial(self) -> Array:
        return self.space.initial[...]

    @property
    def allowed(self) -> Array:
        return self.space.allowed

    @property
    def terminal(self) -> Array:
        return self.space.terminal

    @property
    def state_names(self) -> list[Hashable]:
        return self.space.states

    @property
    def action_names(self) -> list[Hashable]:
        return self.space.actions

    @property
    def group_names(self) -> list[Hashable] | None:
        """The names along the batch's last axis, if it has any."""
        return list(self.space.group_names) if self.space.group_names else None

    def __len__(self) -> int:
        if not self.batch_shape:
            raise TypeError("this is a single MDP, not a batch")
        return self.batch_shape[0]

    def __bool__(self) -> bool:
        return True

    @with_float64
    def __getitem__(self, index: Any) -> Self:
        """One MDP, or several, of a batch."""
        index, shape = np.arange(len(self))[index], self.reward_shape
        space = self.space
        if space.group_names and len(self.batch_shape) == 1:
            space = replace(space, group_names=tuple(space.group_names[i] for i in index) if index.ndim == 1 else None)
        if not isinstance(self.reward_model, Distribution):
            return self.assemble(space, self.rows[index], self.reward_model[index])
        pairs = np.arange(math.prod(shape[1:])).reshape(shape[1:])
        rewards = entries(self.reward_model, shape, np.add.outer(index * pairs.size, pairs))
        return self.assemble(space, self.rows[index], rewards if is_traced(rewards) else to_host(rewards))

    def __repr__(self) -> str:
        batch = f", batch={list(self.batch_shape)}" if self.batch_shape else ""
        return "MDP(states={}, actions={}, successors={}{})".format(*self.support.shape, batch)

    def _reward_model_of(self, rewards: Any) -> Array | Distribution:
        pairs, support = self.rows.shape[:-1], self.support
        S, A = self.space.shape
        batch = f", after the transitions' own {list(pairs[:-2])} if need be" if self.batch_shape else ""
        if isinstance(rewards, Distribution):
            shape, is_scalar = rewards.shape(), not unwrapped(rewards).event_shape
            if is_scalar and shape in ((S, A), pairs):
                return unwrapped(rewards)
            if is_scalar and shape[:-1] in ((S, A), pairs) and shape[-1] in (S, support.shape[-1]):
                index = np.arange(math.prod(shape)).reshape(shape)
                index = index if shape[-1] == support.shape[-1] else support.compress(index)
                return with_float64(pointwise)(rewards, shape, np.broadcast_to(index, self.rows.shape))
            raise ValueError(
                f"the reward distribution must have batch shape [S, A] = {[S, A]} or [S, A, S] = {[S, A, S]}{batch}, "
                f"not {list(shape)}: {_BATCH if shape[1:] == pairs else f'use .expand({list(pairs)})'}"
            )
        known = _numbers("rewards", rewards)
        xp = array_module(known)
        if known.shape in (pairs, (S, A)):
            return xp.broadcast_to(known, pairs)
        if known.shape[:-1] in (pairs, (S, A)) and known.shape[-1] in (S, support.shape[-1]):
            known = known if known.shape[-1] == support.shape[-1] else support.compress(known)
            return xp.broadcast_to(known, self.rows.shape)
        raise ValueError(
            f"rewards must have shape [S, A] = {[S, A]} or [S, A, S] = {[S, A, S]}{batch}, not {list(known.shape)}"
            + (f": {_BATCH}" if known.shape[1:] == pairs else "")
        )

    def check_rows(self, rows: np.ndarray) -> None:
        space, support = self.space, self.support
        totals = rows.sum(-1)
        if bad := first_true_index(~np.isfinite(totals)):
            raise ValueError(f"transitions from {space.describe(*bad[-2:])} hold NaN or infinity")
        if bad := first_true_index(rows.min(-1) < -ROUNDING):
            raise ValueError(f"transitions from {space.describe(*bad[-2:])} hold a negative probability")
        if bad := first_true_index((abs(totals - 1) > SUM_TOLERANCE) & space.playable):
            raise ValueError(f"transitions from {space.describe(*bad[-2:])} sum to {totals[bad]:.6g}, not 1")
        inside = support.mask if rows.shape[-1] == support.shape[-1] else support.expand(support.mask)
        if not inside.all() and (bad := first_true_index(((rows > _UNDERFLOW) & ~inside).any(-1) & space.playable)):
            raise ValueError(
                f"transitions from {space.describe(*bad[-2:])} put probability outside the declared support"
            )

    def check_rewards(self) -> None:
        if bad := first_true_index(~np.isfinite(self.mean_rewards)):
            remedy = ": if it has one that NumPyro lacks, use cp.WithMean" * isinstance(self.reward_model, Distribution)
            raise ValueError(f"the mean reward of {self.space.describe(*bad[-2:])} is NaN or infinite{remedy}")


def without_rounding(rows: Array) -> Array:
    """With zeros in place of probabilities that are negative only by rounding, as 1 - 0.9 - 0.1 is."""
    if not is_traced(rows) and rows.min() >= 0:
        return rows
    return array_module(rows).where((rows < 0) & (rows >= -ROUNDING), 0, rows)


def _numbers(name: str, value: Any) -> Array:
    if is_traced(value):
        return jax.numpy.asarray(value)
    if isinstance(value, Distribution):
        raise TypeError(f"{name} must be numbers: draw them with numpyro.sample(name, distribution)")
    try:
        return aligned_copy(np.asarray(value, dtype=float))
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name} must be a rectangular array of numbers: {error}") from None


def _group_names(labels: Iterable[Hashable], shape: tuple[int, ...]) -> tuple[Hashable, ...] | None:
    if len(shape) < 4:
        raise ValueError(f"group_names needs transitions of shape [G, S, A, S], not {list(shape)}: {_BATCH}")
    return checked_names("group_names", labels, shape[-4])


def _support_of(rows: Array, declared: Any, action_names: Iterable[Hashable] | None) -> Support:
    if rows.ndim < 3 or 0 in rows.shape or (declared is None and rows.shape[-1] != rows.shape[-3]):
        raise ValueError(f"transitions must have shape [S, A, S], not {list(rows.shape)}")
    S, A, K = rows.shape[-3:]
    support = Support.of(declared, S, A, action_names)
    if K not in (S, support.shape[2]):
        raise ValueError(f"transitions must have shape {[S, A, S]} or {list(support.shape)}, not {list(rows.shape)}")
    return support
