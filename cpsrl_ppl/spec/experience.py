"""Pooled experience as users hold it: statistics, with the states and actions that they refer to."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np

from ..runtime.arrays import Array, pytree
from ..runtime.checks import first_true_index, whole_number
from .domain import ANY_REWARD, RewardDomain
from .endings import UNNAMED
from .labels import align, places
from .mdp_spec import MDPSpec, make_spec
from .statistics import Moments, RawRewards, Statistics
from .steps import Steps, checked_indices, validate
from .support import Support, require_room_for_rows

_SOURCE = "the experience holds"


@pytree
class Experience(Statistics):
    """What a team has seen. With groups, row g * S + s of `visits` and its other tables is state s of group g."""

    space: MDPSpec
    # [S, A, 3]: each pair's lowest reward, its highest, and one that is not whole; NaN where there is none.
    # Where raw rewards are not kept, these still show whether a prior could have produced them all.
    extreme_rewards: Array | None = None

    @classmethod
    def of(cls, statistics: Statistics, space: MDPSpec) -> Self:
        parts: dict[str, Any] = vars(statistics) | {"space": space}
        return cls(**parts)

    @classmethod
    def empty(cls, space: MDPSpec) -> Self:
        counts, visits = np.zeros(space.support.shape, np.int64), np.zeros(space.shape, np.int64)
        return cls(counts, visits, Moments.empty(space.shape), Moments.empty(space.shape), RawRewards.empty(), space)

    @classmethod
    def from_counts(cls, counts: Any) -> Self:
        """From transition counts `[S, A, S]` or `[G, S, A, S]`. It holds no rewards, so teaches nothing about them."""
        counts = np.asarray(counts)
        if counts.ndim not in (3, 4) or counts.shape[-3] != counts.shape[-1] or counts.dtype.kind not in "biuf":
            raise ValueError(f"counts must be numbers of shape [S, A, S] or [G, S, A, S], not {list(counts.shape)}")
        space, counts = _full_space(counts.shape[:-1]), counts.reshape(-1, *counts.shape[-2:])
        if bad := first_true_index(~((counts >= 0) & (counts < 2.0**62) & (counts == np.round(counts)))):
            raise ValueError(f"the count of {space.describe(*bad)} is {counts[bad]}, not a whole number >= 0")
        counts = counts.astype(np.int64)
        return replace(cls.empty(space), transition_counts=counts, visits=counts.sum(-1))

    @classmethod
    def from_transitions(
        cls, states: Any, actions: Any, rewards: Any, next_states: Any, *, shape: tuple[int, ...], groups: Any = None
    ) -> Self:
        """From equally long arrays of indices and rewards, for an MDP of `shape = (S, A)`.

        With the index of each step's group in `groups`, the shape is `(G, S, A)`.
        """
        shape = tuple(whole_number("each entry of shape", size) for size in shape)
        if len(shape) not in (2, 3):
            raise ValueError(f"shape must be (S, A), or (G, S, A) with groups, not {shape}")
        require_room_for_rows((*shape, shape[-2]))
        return cls.empty(_full_space(shape)).including(states, actions, rewards, next_states, groups)

    @property
    def counts(self) -> np.ndarray:
        """Transition counts `[S, A, S]`, or `[G, S, A, S]` with groups."""
        space, counts = self.space, np.array(self.transition_counts)
        return space.member.support.expand(counts if space.groups is None else counts.reshape(-1, *space.member_shape))

    def including(self, states: Any, actions: Any, rewards: Any, next_states: Any, groups: Any = None) -> Self:
        """This experience plus these steps, which are checked first. `groups` holds the index of each one's group."""
        space, (S, A, _) = self.space, self.space.member_shape
        steps = Steps.of((S, A), states, actions, rewards, next_states)
        if (groups is None) != (space.groups is None):
            raise ValueError("steps need groups= exactly if their experience has groups, as one of shape (G, S, A) has")
        if groups is not None:
            if len(indices := checked_indices("groups", groups, space.group_count)) != len(steps.states):
                raise ValueError("groups must be as long as states")
            steps = steps.in_groups(indices, S)
        return self.merge(validate(steps, space, "the steps hold")[0])

    def without_groups(self) -> Self:
        """All the groups' steps taken together."""
        (S, A, K), raw, extremes = self.space.member_shape, self.raw_rewards, self.extreme_rewards
        index = np.arange(self.visits.size).reshape(self.visits.shape) % (S * A)
        counts = np.reshape(self.transition_counts, (-1, S, A, K)).sum(0)
        moments = (each.pooled(index, (S, A)) if each else None for each in (self.rewards, self.log_rewards))
        if raw:
            pairs, values, after = raw.used
            raw = RawRewards.of(pairs % (S * A), values, None if after is None else after % S)
        if extremes is not None:
            known = np.nonzero(~np.isnan(extremes))
            extremes = _widened(np.full((S, A, 3), np.nan), index[known[:2]], extremes[known])
        space = replace(self.space.member, group_names=None)
        return type(self)(counts, counts.sum(-1), next(moments), next(moments), raw, space, extremes)

    def merge(self, steps: Steps, weights: np.ndarray | None = None) -> Self:
        merged = Statistics.merge(self, steps, weights)
        if self.extreme_rewards is None:
            return merged
        pairs = steps.pairs(self.space.shape[1])
        return replace(merged, extreme_rewards=_widened(self.extreme_rewards, pairs, steps.rewards))

    def without_raw_rewards(self) -> Self:
        """A copy whose size stays the same however many steps are added."""
        extremes = np.full((*self.space.shape, 3), np.nan) if self.extreme_rewards is None else self.extreme_rewards
        if self.raw_rewards:
            extremes = _widened(extremes, *self.raw_rewards.used[:2])
        return replace(self, raw_rewards=None, extreme_rewards=extremes)

    def relabelling(self, space: MDPSpec, restarts: bool = False) -> Callable[[Steps], tuple[Steps, Any]]:
        """A function that gives some of these steps the indices of another space, and passes them to `validate`."""
        s, a, k = np.nonzero(self.transition_counts)
        used, S = np.concatenate([s, np.asarray(self.space.support.successors)[s, a, k]]), self.space.member_shape[0]
        states, actions = align(self.space.member, space.member, used % S, a)
        offsets = space.member_shape[0] * self._groups_within(space, np.unique(s // S))
        states = np.where(states == UNNAMED, UNNAMED, offsets[:, None] + states).ravel()

        def relabel(steps: Steps) -> tuple[Steps, Any]:
            after = states[steps.next_states]
            moved = Steps(states[steps.states], actions[steps.actions], steps.rewards, after, after == UNNAMED)
            return validate(moved, space, _SOURCE, restarts=restarts)

        return relabel

    def _groups_within(self, space: MDPSpec, used: np.ndarray) -> np.ndarray:
        """The index in another space of each of its groups. One without groups takes them all together."""
        own, index = self.space, np.zeros(self.space.group_count, np.int64)
        if own.groups is None and space.group_count > 1 and len(used):
            raise ValueError(
                f"the prior has {space.groups} groups, but the experience does not say whose each step is: read the "
                'log with columns={"group": NAME}'
            )
        if own.groups and space.groups:
            if own.group_names is None and own.groups != space.groups:
                raise ValueError(f"the experience has {own.groups} groups, but the prior has {space.groups}")
            labels = own.group_labels
            names = space.group_names if own.group_names else None
            index[used] = places("group", [labels[i] for i in used], names, space.groups)
        return index

    def within(self, space: MDPSpec, domain: RewardDomain = ANY_REWARD, restarts: bool = False) -> "Experience":
        """The same experience in the layout of a prior's space and reward domain, which must allow all of it.

        States and actions that have names are matched by name, and others by position. So are groups.
        """
        if self.space.groups and space.groups is None:
            return self.without_groups().within(space, domain, restarts)
        own, (s, a, k) = self.space, np.nonzero(self.transition_counts)
        relabel = self.relabelling(space, restarts)
        edges, kept = relabel(Steps(s, a, np.zeros(len(s)), np.asarray(own.support.successors)[s, a, k]))
        counts = np.zeros(space.support.shape, np.result_type(self.transition_counts.dtype, np.int64))
        np.add.at(counts, (edges.states, edges.actions, edges.slots), np.asarray(self.transition_counts)[s, a, k][kept])

        old_pairs, new_pairs = (s[kept], a[kept]), (edges.states, edges.actions)

        def reindexed(table: Array, fill: float = 0) -> np.ndarray:
            result = np.full(space.shape + table.shape[2:], fill, table.dtype)
            result[new_pairs] = np.asarray(table)[old_pairs]
            return result

        rewards, log_rewards = jax.tree.map(reindexed, (self.rewards, self.log_rewards))
        extremes = None if self.extreme_rewards is None else reindexed(self.extreme_rewards, np.nan)
        raw = None
        if self.raw_rewards:
            new_index = np.full(own.shape, -1, np.int32)
            new_index[old_pairs] = edges.pairs(space.shape[1])
            pairs, values, after = self.raw_rewards.used
            if after is not None:
                moved, rows = relabel(Steps(pairs // own.shape[1], pairs % own.shape[1], values, after))
                after = np.zeros_like(after)
                after[rows] = moved.next_states
            pairs = new_index.ravel()[pairs]
            raw = RawRewards.of(*jax.tree.map(lambda column: column[pairs >= 0], (pairs, values, after)))
        result = Experience(counts, counts.sum(-1), rewards, log_rewards, raw, space, extremes)
        result._check_rewards(domain)
        return result

    def _check_rewards(self, domain: RewardDomain) -> None:
        """Check the raw rewards, or else the best evidence of them that was kept."""
        if self.raw_rewards:
            pairs, values, _ = self.raw_rewards.used
            s, a = np.divmod(pairs, self.space.shape[1])
            domain.check(self.space, s, a, values, _SOURCE)
            return
        if self.extreme_rewards is not None:
            s, a, which = np.nonzero(~np.isnan(self.extreme_rewards))
            domain.check(self.space, s, a, self.extreme_rewards[s, a, which], _SOURCE)
        if self.rewards:
            s, a = np.nonzero(self.rewards.count)
            means = self.rewards.mean[s, a]
            slack = 1e-9 * abs(means).max(initial=0)  # a running mean can round to just outside its values
            RewardDomain(domain.low - slack, domain.high + slack).check(
                self.space, s, a, means, f"{_SOURCE} on average"
            )

    def __repr__(self) -> str:
        (S, A, _), groups = self.space.member_shape, f"groups={self.space.groups}, " if self.space.groups else ""
        return f"Experience({groups}states={S}, actions={A}, transitions={np.sum(self.visits)})"


def _full_space(shape: tuple[int, ...]) -> MDPSpec:
    space = make_spec(Support.full(*shape[-2:]))
    return space.stacked(shape[0]) if len(shape) == 3 else space


def _widened(extremes: np.ndarray, pairs: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """`extreme_rewards` after these further rewards, at flat pair indices."""
    result, fractional = extremes.copy(), rewards != np.floor(rewards)
    lowest, highest, not_whole = result.reshape(-1, 3).T
    np.fmin.at(lowest, pairs, rewards)
    np.fmax.at(highest, pairs, rewards)
    np.fmax.at(not_whole, pairs[fractional], rewards[fractional])
    return result
