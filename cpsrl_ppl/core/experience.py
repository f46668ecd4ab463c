"""Pooled experience, as sufficient statistics."""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from .checks import first
from .labels import align, endings
from .runtime import Array, pytree, to_host, x64
from .space import Space, make_space
from .support import Support

_CHUNKS = 2**9, 2**14  # steps recorded at once: a few from live agents, or many


@pytree
class Moments:
    """Count, mean and summed squared deviations for each pair, `[S, A]`."""

    count: Array
    mean: Array
    deviation: Array

    @classmethod
    def empty(cls, shape: tuple[int, int]) -> Self:
        return cls(np.zeros(shape, np.int64), np.zeros(shape), np.zeros(shape))

    @classmethod
    def of(cls, pairs: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Self:
        """Of values at flat pair indices, on the host."""
        size = shape[0] * shape[1]
        count = np.bincount(pairs, minlength=size)
        mean = np.bincount(pairs, values, size) / count.clip(1)
        offset = mean[pairs]
        offset -= values
        deviation = np.bincount(pairs, np.square(offset, out=offset), size).astype(float)
        return cls(count.reshape(shape), mean.reshape(shape), deviation.reshape(shape))

    def moved(self, pairs: np.ndarray, shape: tuple[int, int]) -> Self:
        """With flat pair i at `pairs[i]` of a new shape, or dropped where that is -1."""

        def move(table: Array) -> np.ndarray:
            result = np.zeros(shape, table.dtype)
            result.flat[pairs[pairs >= 0]] = np.ravel(table)[pairs >= 0]
            return result

        return jax.tree.map(move, self)

    def add(self, pairs: tuple[Array, Array], values: Array, live: Array) -> Self:
        """Welford's update for a batch, which stays accurate when the mean dwarfs the spread."""
        seen, old = self.count[pairs], self.mean[pairs]
        count = self.count.at[pairs].add(live.astype(self.count.dtype))
        total = count[pairs]
        mean = self.mean.at[pairs].add(jnp.where(live, (values - old) / total, 0))
        new = mean[pairs]
        growth = (values - new) ** 2 + seen * (new - old) ** 2 / (total - seen)
        return type(self)(count, mean, self.deviation.at[pairs].add(jnp.where(live, growth, 0)))


@pytree
class Observations:
    """Single rewards, for distributions that have no sufficient statistics. Entries from `size` on are unused."""

    pairs: Array  # state * A + action
    values: Array
    size: Array

    @classmethod
    def empty(cls, capacity: int) -> Self:
        return cls(np.zeros(capacity, np.int32), np.zeros(capacity), np.int64(0))

    def add(self, pairs: Array, values: Array, live: Array) -> Self:
        place = jnp.where(live, self.size + jnp.cumsum(live) - 1, len(self.values))
        return type(self)(
            self.pairs.at[place].set(pairs.astype(jnp.int32), mode="drop"),
            self.values.at[place].set(values, mode="drop"),
            self.size + live.sum(),
        )

    def moved(self, pairs: np.ndarray) -> Self:
        """With flat pair i at `pairs[i]`, or dropped where that is -1."""
        moved = pairs[self.pairs[: self.size]]
        kept = moved >= 0
        return type(self)(moved[kept], np.asarray(self.values[: self.size])[kept], np.int64(kept.sum()))

    def with_capacity(self, capacity: int) -> Self:
        pairs, values = (np.pad(x[: self.size], (0, capacity - self.size)) for x in (self.pairs, self.values))
        return type(self)(pairs, values, np.int64(self.size))


@pytree
class Experience:
    """What a team has seen. A reward statistic that the prior does not need may be None."""

    space: Space
    tallies: Array  # [S, A, K] in the layout of the support
    visits: Array  # [S, A]
    rewards: Moments | None
    log_rewards: Moments | None  # of the positive rewards
    observations: Observations | None

    @classmethod
    def empty(cls, space: Space) -> Self:
        return cls(
            space,
            np.zeros(space.support.shape, np.int64),
            np.zeros(space.shape, np.int64),
            Moments.empty(space.shape),
            Moments.empty(space.shape),
            Observations.empty(0),
        )

    @classmethod
    def from_counts(cls, counts: Any) -> Self:
        """From transition counts `[S, A, S]`. It holds no rewards, so beliefs about them stay at the prior."""
        counts = np.asarray(counts)
        if counts.ndim != 3 or counts.shape[0] != counts.shape[2] or counts.dtype.kind not in "biuf":
            raise ValueError(f"counts must be numbers of shape [S, A, S], not {list(counts.shape)}")
        space = make_space(Support.full(*counts.shape[:2]))
        if bad := first(~((counts >= 0) & (counts < 2.0**62) & (counts == np.round(counts)))):
            raise ValueError(f"the count of {space.describe(*bad)} is {counts[bad]}, not a whole number >= 0")
        tallies = counts.astype(np.int64)
        return replace(cls.empty(space), tallies=tallies, visits=tallies.sum(-1))

    @classmethod
    def from_transitions(
        cls, states: Any, actions: Any, rewards: Any, next_states: Any, *, shape: tuple[int, int]
    ) -> Self:
        """From equally long arrays of indices and rewards, for an MDP of `shape = (S, A)`."""
        return cls.empty(make_space(Support.full(*shape))).including(states, actions, rewards, next_states)

    @property
    def counts(self) -> np.ndarray:
        """Transition counts `[S, A, S]`."""
        return self.space.support.expand(np.array(self.tallies))

    def record(self, states: Array, actions: Array, slots: Array, rewards: Array, live: Array) -> Self:
        """Add the `live` ones of a batch of steps, unchecked and under `jax.jit`."""
        pairs, one, A = (states, actions), live.astype(self.tallies.dtype), self.visits.shape[1]
        return type(self)(
            self.space,
            self.tallies.at[states, actions, slots].add(one),
            self.visits.at[pairs].add(one),
            self.rewards and self.rewards.add(pairs, rewards, live),
            self.log_rewards and self.log_rewards.add(pairs, jnp.log(rewards), live & (rewards > 0)),
            self.observations and self.observations.add(states * A + actions, rewards, live),
        )

    @x64
    def including(self, states: Any, actions: Any, rewards: Any, next_states: Any) -> Self:
        """This experience plus these steps, which are checked first."""
        steps = checked_steps(self.space, states, actions, rewards, next_states)
        size, kept = len(steps[0]), self.observations
        total = replace(self, space=None, observations=None)  # type: ignore[arg-type]
        width = _CHUNKS[size > _CHUNKS[0]]
        for start in range(0, size, width):
            chunk = np.arange(start, start + width)
            total = _record(total, *(column.take(chunk, mode="clip") for column in steps), chunk < size)
        if kept:
            pairs = (steps[0] * self.space.shape[1] + steps[1]).astype(np.int32)
            kept = Observations(
                np.concatenate([kept.pairs[: kept.size], pairs]),
                np.concatenate([kept.values[: kept.size], steps[3]]),
                np.int64(kept.size + size),
            )
        return replace(to_host(total), space=self.space, observations=kept)

    def within(self, space: Space) -> Self:
        """The same experience in the layout of a prior's space, which must allow all of it.

        States and actions that have names are matched by name, and others by position.
        """
        s, a, k = np.nonzero(self.tallies)
        counts, target = np.asarray(self.tallies)[s, a, k], np.asarray(self.space.support.successors)[s, a, k]
        states, actions = align(self.space, space, np.concatenate([s, target]), a)
        old = np.ravel_multi_index((s, a), self.space.shape)
        s, a, target = states[s], actions[a], states[target]
        ended = target < 0
        target[ended] = endings(space, s[ended], a[ended])
        moves = ~(space.terminal[s] & (target == s))  # resting in a terminal state teaches nothing
        old, s, a, target, counts = (column[moves] for column in (old, s, a, target, counts))
        tallies = np.zeros(space.support.shape, np.int64)
        np.add.at(tallies, (s, a, possible_slots(space, s, a, target, "the experience holds")), counts)
        pairs = np.full(self.visits.size, -1, np.int32)
        pairs[old] = np.ravel_multi_index((s, a), space.shape)
        rewards, log_rewards = (part and part.moved(pairs, space.shape) for part in (self.rewards, self.log_rewards))
        kept = self.observations and self.observations.moved(pairs)
        return type(self)(space, tallies, tallies.sum(-1), rewards, log_rewards, kept)

    def __repr__(self) -> str:
        S, A = self.space.shape
        return f"Experience(states={S}, actions={A}, transitions={np.sum(self.visits)})"


_record = jax.jit(Experience.record)


def possible_slots(space: Space, states: Array, actions: Array, next_states: Array, source: str) -> Array:
    """The slots of these transitions, or an error that names the first one that the space rules out."""
    slots = space.support.slots(states, actions, next_states)
    if bad := first((slots < 0) | ~space.playable[states, actions]):
        s, a = states[bad], actions[bad]
        why = "the state is terminal" if space.terminal[s] else "its probability is zero"
        why = why if space.allowed[s, a] else "the action is not allowed there"
        raise ValueError(f"{source} {space.describe(s, a, next_states[bad])}, which the prior forbids: {why}")
    return slots


def checked_indices(name: str, values: Any, size: int) -> np.ndarray:
    indices = np.atleast_1d(values)
    if indices.ndim != 1 or (indices.size and indices.dtype.kind not in "iu"):
        raise TypeError(f"{name} must be a flat list of whole numbers, not {indices.dtype}{list(indices.shape)}")
    if bad := first((indices < 0) | (indices >= size)):
        raise ValueError(f"{name} must lie between 0 and {size - 1}, but entry {bad[0]} is {indices[bad]}")
    return indices.astype(np.int64, copy=False)


def checked_steps(space: Space, states: Any, actions: Any, rewards: Any, next_states: Any) -> tuple[Array, ...]:
    """States, actions, slots and rewards, ready for `Experience.record`."""
    S, A = space.shape
    s, a = checked_indices("states", states, S), checked_indices("actions", actions, A)
    target, paid = checked_indices("next_states", next_states, S), np.atleast_1d(np.asarray(rewards, float))
    if not s.shape == a.shape == paid.shape == target.shape:
        raise ValueError("states, actions, rewards and next_states must be equally long")
    if bad := first(~np.isfinite(paid)):
        raise ValueError(f"rewards must be finite, but entry {bad[0]} is {paid[bad]}")
    return s, a, possible_slots(space, s, a, target, "the steps hold"), paid
