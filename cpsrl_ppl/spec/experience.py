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
from .labels import align
from .mdp_spec import MDPSpec, make_spec
from .statistics import Moments, RawRewards, Statistics
from .steps import Steps, validate
from .support import Support, require_room_for_rows

_SOURCE = "the experience holds"


@pytree
class Experience(Statistics):
    """What a team has seen."""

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
        """From transition counts `[S, A, S]`. It holds no rewards, so beliefs about them stay at the prior."""
        counts = np.asarray(counts)
        if counts.ndim != 3 or counts.shape[0] != counts.shape[2] or counts.dtype.kind not in "biuf":
            raise ValueError(f"counts must be numbers of shape [S, A, S], not {list(counts.shape)}")
        space = make_spec(Support.full(*counts.shape[:2]))
        if bad := first_true_index(~((counts >= 0) & (counts < 2.0**62) & (counts == np.round(counts)))):
            raise ValueError(f"the count of {space.describe(*bad)} is {counts[bad]}, not a whole number >= 0")
        counts = counts.astype(np.int64)
        return replace(cls.empty(space), transition_counts=counts, visits=counts.sum(-1))

    @classmethod
    def from_transitions(
        cls, states: Any, actions: Any, rewards: Any, next_states: Any, *, shape: tuple[int, int]
    ) -> Self:
        """From equally long arrays of indices and rewards, for an MDP of `shape = (S, A)`."""
        S, A = (whole_number("each entry of shape", size) for size in shape)
        require_room_for_rows((S, A, S))
        return cls.empty(make_spec(Support.full(S, A))).including(states, actions, rewards, next_states)

    @property
    def counts(self) -> np.ndarray:
        """Transition counts `[S, A, S]`."""
        return self.space.support.expand(np.array(self.transition_counts))

    def including(self, states: Any, actions: Any, rewards: Any, next_states: Any) -> Self:
        """This experience plus these steps, which are checked first."""
        steps = Steps.of(self.space.shape, states, actions, rewards, next_states)
        return self.merge(validate(steps, self.space, "the steps hold")[0])

    def merge(self, steps: Steps) -> Self:
        merged = Statistics.merge(self, steps)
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
        states, actions = align(
            self.space, space, np.concatenate([s, np.asarray(self.space.support.successors)[s, a, k]]), a
        )

        def relabel(steps: Steps) -> tuple[Steps, Any]:
            after = states[steps.next_states]
            moved = Steps(states[steps.states], actions[steps.actions], steps.rewards, after, after == UNNAMED)
            return validate(moved, space, _SOURCE, restarts=restarts)

        return relabel

    def within(self, space: MDPSpec, domain: RewardDomain = ANY_REWARD, restarts: bool = False) -> Self:
        """The same experience in the layout of a prior's space and reward domain, which must allow all of it.

        States and actions that have names are matched by name, and others by position.
        """
        own, (s, a, k) = self.space, np.nonzero(self.transition_counts)
        relabel = self.relabelling(space, restarts)
        edges, kept = relabel(Steps(s, a, np.zeros(len(s)), np.asarray(own.support.successors)[s, a, k]))
        counts = np.zeros(space.support.shape, np.int64)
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
        result = type(self)(counts, counts.sum(-1), rewards, log_rewards, raw, space, extremes)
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
        S, A = self.space.shape
        return f"Experience(states={S}, actions={A}, transitions={np.sum(self.visits)})"


def _widened(extremes: np.ndarray, pairs: np.ndarray, rewards: np.ndarray) -> np.ndarray:
    """`extreme_rewards` after these further rewards, at flat pair indices."""
    result, fractional = extremes.copy(), rewards != np.floor(rewards)
    lowest, highest, not_whole = result.reshape(-1, 3).T
    np.fmin.at(lowest, pairs, rewards)
    np.fmax.at(highest, pairs, rewards)
    np.fmax.at(not_whole, pairs[fractional], rewards[fractional])
    return result
