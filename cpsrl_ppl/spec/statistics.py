"""Sufficient statistics of steps. The host adds steps with `merge`, and compiled code with `record`."""

import math
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.arrays import Array, array_module, block_of, pytree
from .steps import Steps

_LENGTH = {np: "minlength", jnp: "length"}  # what each calls the size of a `bincount`
_LONGEST_RUN = 64


@pytree
class Moments:
    """For each pair `[S, A]`: how many values it has had, their mean, and their summed squared deviations from it."""

    count: Array
    mean: Array
    sum_sq_dev: Array

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Self:
        return cls(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, pairs: np.ndarray, values: np.ndarray, shape: tuple[int, int], weights: Any = None) -> Self:
        """The moments of values at flat pair indices. With `weights`, each value counts as that much of one."""
        size = shape[0] * shape[1]

        def total(terms: np.ndarray) -> np.ndarray:
            return np.bincount(pairs, terms if weights is None else terms * weights, size).astype(float)

        count = np.bincount(pairs, weights, size)
        mean = total(values) / np.where(count > 0, count, 1)
        offset = mean[pairs]
        offset -= values
        sum_sq_dev = total(np.square(offset, out=offset))
        return cls(count.reshape(shape), mean.reshape(shape), sum_sq_dev.reshape(shape))

    @classmethod
    def of_logs(cls, pairs: np.ndarray, values: np.ndarray, shape: tuple[int, int], weights: Any = None) -> Self:
        """The moments of the logarithms of the positive values."""
        positive = np.flatnonzero(values > 0)
        logs = values[positive]
        return cls.of(pairs[positive], np.log(logs, out=logs), shape, None if weights is None else weights[positive])

    @property
    def weight(self) -> Array:
        """The values' total weight. Each has 1, unless they were pooled by their precisions."""
        return self.count

    def pooled(self, index: Array, shape: tuple[int, ...], weights: Array | None = None) -> "Moments":
        """A table of this shape, in which the pairs with the same flat `index` are taken together.

        With `weights`, a pair's values each have that weight in the mean and in the squared deviations.
        """
        xp, scale = array_module(self, index, weights), 1 if weights is None else weights

        def total(table: Array) -> Array:
            return xp.bincount(index.ravel(), table.ravel() * 1.0, **{_LENGTH[xp]: math.prod(shape)}).reshape(shape)

        weight = total(own := scale * self.count)
        mean = total(own * self.mean) / xp.where(weight > 0, weight, 1)
        squares = total(scale * self.sum_sq_dev + own * (self.mean - mean.ravel()[index]) ** 2)
        count = total(self.count).astype(self.count.dtype)
        return Moments(count, mean, squares) if weights is None else _WeightedMoments(count, mean, squares, weight)

    def merge(self, other: Self) -> Self:
        count = self.count + other.count
        share, gap = other.count / np.where(count > 0, count, 1), other.mean - self.mean
        between = self.count * share * gap**2
        return type(self)(count, self.mean + share * gap, self.sum_sq_dev + other.sum_sq_dev + between)

    def record(self, pairs: tuple[Array, Array], values: Array, counted: Array) -> Self:
        """Welford's update for a batch. It touches only these pairs, and stays accurate when the mean is huge."""
        seen, old = self.count[pairs], self.mean[pairs]
        count = self.count.at[pairs].add(counted.astype(self.count.dtype))
        total = count[pairs]
        mean = self.mean.at[pairs].add(jnp.where(counted, (values - old) / total, 0))
        new = mean[pairs]
        growth = (values - new) ** 2 + seen * (new - old) ** 2 / (total - seen)
        return type(self)(count, mean, self.sum_sq_dev.at[pairs].add(jnp.where(counted, growth, 0)))


@pytree
class _WeightedMoments(Moments):
    total_weight: Array

    @property
    def weight(self) -> Array:
        return self.total_weight


@pytree
class RawRewards:
    """Single rewards, for distributions that have no sufficient statistics. Entries from `size` on are unused."""

    pairs: Array  # state * A + action
    values: Array
    size: Array
    next_states: Array | None = None  # None if they came from a file that lacks them

    @classmethod
    def of(cls, pairs: np.ndarray, values: np.ndarray, next_states: np.ndarray | None) -> Self:
        after = None if next_states is None else next_states.astype(np.int32, copy=False)
        return cls(pairs.astype(np.int32), values, np.int64(len(values)), after)

    @classmethod
    def empty(cls) -> Self:
        return cls.of(np.zeros(0), np.zeros(0), np.zeros(0))

    @property
    def used(self) -> tuple[Any, ...]:
        """The pairs, the values and the next states, on the host."""
        return jax.tree.map(lambda column: np.asarray(column)[: self.size], (self.pairs, self.values, self.next_states))

    def merge(self, other: Self) -> Self:
        columns = zip(self.used, other.used, strict=True)
        pairs, values, after = (None if own is None else np.concatenate([own, new]) for own, new in columns)
        return self.of(pairs, values, after)  # type: ignore[arg-type]

    def record(self, pairs: Array, values: Array, next_states: Array, counted: Array) -> Self:
        place = jnp.where(counted, self.size + jnp.cumsum(counted) - 1, len(self.values))
        pairs, values, next_states = jax.tree.map(
            lambda column, new: column.at[place].set(new.astype(column.dtype), mode="drop"),
            (self.pairs, self.values, self.next_states),
            (pairs, values, None if self.next_states is None else next_states),
        )
        return type(self)(pairs, values, self.size + counted.sum(), next_states)

    def with_capacity(self, capacity: int) -> Self:
        pairs, values, next_states = jax.tree.map(lambda column: np.pad(column, (0, capacity - self.size)), self.used)
        return type(self)(pairs, values, np.int64(self.size), next_states)

    @property
    def run_length(self) -> int:
        return math.prod(self.values.shape[1:])

    def in_runs(self, cells: int, by_next_state: bool) -> Self:
        """On the host, with `values` in rows that each have one pair, and perhaps one next state, and end in NaNs.

        What a density computes from its parameters alone is then done once for a row. There are at most `cells` kinds
        of row, and the shapes depend only on that and on the capacity.
        """
        own, capacity = self if by_next_state else replace(self, next_states=None), len(self.values)
        length = min(1 << max(capacity // (16 * cells), 1).bit_length() - 1, _LONGEST_RUN)
        if length == 1:
            return own
        pairs, values, after = own.used
        kinds = pairs.astype(np.int64) << 32 | (0 if after is None else after)
        order = np.argsort(kinds, kind="stable")
        column = (np.arange(len(order)) - np.searchsorted(kinds[order], kinds[order])) % length
        table, firsts = np.full((capacity // length + cells, length), np.nan), order[column == 0]
        table[np.cumsum(column == 0) - 1, column] = values[order]
        pairs, after = jax.tree.map(lambda each: np.pad(each[firsts], (0, len(table) - len(firsts))), (pairs, after))
        return type(self)(pairs, table, np.int64(len(firsts)), after)


@pytree
class Statistics:
    """What steps add up to. A statistic of the rewards is None where it is not kept."""

    transition_counts: Array  # [S, A, K], in the layout of the support
    visits: Array  # [S, A]
    rewards: Moments | None
    log_rewards: Moments | None  # of the positive rewards
    raw_rewards: RawRewards | None

    @property
    def capacity(self) -> int:
        """How many raw rewards fit in the arrays that hold them."""
        return len(self.raw_rewards.values) if self.raw_rewards else 0

    def cleared(self) -> Self:
        """No steps, in arrays of the same shapes, for which nothing compiles again."""
        return jax.tree.map(lambda array: np.zeros(array.shape, array.dtype), self)

    def of_group(self, group: Array, states: int) -> "Statistics":
        """Those of one of the stacked groups, without its raw rewards."""
        tables = Statistics(self.transition_counts, self.visits, self.rewards, self.log_rewards, None)
        return jax.tree.map(lambda table: block_of(table, group, states), tables)

    def record(self, steps: Steps, counted: Array) -> Self:
        """In compiled code, add the `counted` ones of a batch of valid steps."""
        pairs, one, rewards = (steps.states, steps.actions), counted.astype(self.visits.dtype), steps.rewards
        moments, logs, raw = self.rewards, self.log_rewards, self.raw_rewards
        return replace(
            self,
            transition_counts=self.transition_counts.at[*pairs, steps.slots].add(one),
            visits=self.visits.at[pairs].add(one),
            rewards=moments.record(pairs, rewards, counted) if moments else None,
            log_rewards=logs.record(pairs, jnp.log(rewards), counted & (rewards > 0)) if logs else None,
            raw_rewards=raw.record(steps.pairs(self.visits.shape[1]), rewards, steps.next_states, counted)
            if raw
            else None,
        )

    def merge(self, steps: Steps, weights: np.ndarray | None = None) -> Self:
        """On the host, add valid steps. Counts that are floats can take `weights`, which raw rewards ignore."""
        shape, counts = self.visits.shape, np.array(self.transition_counts, order="C")
        pairs, moments, logs, raw = steps.pairs(shape[1]), self.rewards, self.log_rewards, self.raw_rewards
        np.add.at(counts.reshape(-1), pairs * counts.shape[-1] + steps.slots, 1 if weights is None else weights)
        return replace(
            self,
            transition_counts=counts,
            visits=self.visits + np.bincount(pairs, weights, self.visits.size).reshape(shape),
            rewards=moments.merge(Moments.of(pairs, steps.rewards, shape, weights)) if moments else None,
            log_rewards=logs.merge(Moments.of_logs(pairs, steps.rewards, shape, weights)) if logs else None,
            raw_rewards=raw.merge(RawRewards.of(pairs, steps.rewards, steps.next_states)) if raw else None,
        )
