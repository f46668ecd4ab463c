"""Experience that arrives a few steps at a time."""

import zlib
from dataclasses import replace

import jax
import numpy as np

from ...runtime.arrays import Array
from ...runtime.streams import Stream
from ...spec.experience import Experience
from ...spec.statistics import Moments, RawRewards
from ...spec.steps import Steps

_CAPACITY = 2**14


class StepBuffer:
    """Valid steps wait here, because adding one to the statistics costs as much as adding thousands."""

    def __init__(self, experience: Experience) -> None:
        self.settled, self.size = experience, 0
        self.visits = np.array(experience.visits)  # [S, A], with the waiting steps
        self._indices = np.zeros((4, _CAPACITY), np.int64)  # states, actions, next states and slots
        self._rewards = np.zeros(_CAPACITY)

    @property
    def waiting(self) -> Steps:
        states, actions, next_states, slots = self._indices[:, : self.size]
        return Steps(states, actions, self._rewards[: self.size], next_states, slots=slots)

    def add(self, steps: Steps) -> None:
        rows = slice(self.size, self.size + len(steps.states))
        if rows.stop > _CAPACITY:
            self.settled, self.size = self._merged(self.total(), steps), 0
        else:
            indices: Array = steps.states, steps.actions, steps.next_states, steps.slots
            self._indices[:, rows] = indices
            self._rewards[rows], self.size = steps.rewards, rows.stop
        np.add.at(self.visits, (steps.states, steps.actions), 1)

    def total(self) -> Experience:
        """All the experience. Waiting steps stay waiting, so a call does not change how later sums are rounded."""
        return self._merged(self.settled, self.waiting) if self.size else self.settled

    def settle(self) -> Experience:
        """All the experience, after moving the waiting steps into the statistics."""
        self.settled, self.size = self.total(), 0
        return self.settled

    def _merged(self, experience: Experience, steps: Steps) -> Experience:
        return experience.merge(steps)


class FadingBuffer(StepBuffer):
    """A step counts half as much for every `half_life` steps that have come after it.

    Raw rewards have no weights. Each is kept with the probability that its weight would be, so their number is bounded.
    """

    def __init__(self, experience: Experience, half_life: float, seed: int) -> None:
        super().__init__(_faded(experience, 1.0))
        self.half_life, self.seed = half_life, seed

    def settle(self) -> Experience:
        self.visits = np.array(super().settle().visits)
        return self.settled

    def _merged(self, experience: Experience, steps: Steps) -> Experience:
        weights = np.exp2(-np.arange(len(steps.states), -1, -1) / self.half_life)  # the first is for all older steps
        merged = _faded(experience, weights[0]).merge(steps, weights[1:])
        if not (raw := merged.raw_rewards):
            return merged
        chances = np.concatenate([np.full(raw.size - len(steps.states), weights[0]), weights[1:]])
        # Seeded by the data, so that a checkpoint needs no generator and reading the total changes nothing.
        rng = Stream.FORGETTING.generator(
            self.seed, zlib.crc32(raw.values.tobytes(), zlib.crc32(merged.visits.tobytes()))
        )
        kept = rng.random(raw.size) < chances
        return replace(merged, raw_rewards=RawRewards.of(*jax.tree.map(lambda column: column[kept], raw.used)))


def _faded(experience: Experience, factor: float) -> Experience:
    def faded(moments: Moments | None) -> Moments | None:
        return moments and Moments(factor * moments.count, moments.mean, factor * moments.sum_sq_dev)

    return replace(
        experience,
        transition_counts=factor * experience.transition_counts,
        visits=factor * experience.visits,
        rewards=faded(experience.rewards),
        log_rewards=faded(experience.log_rewards),
    )
