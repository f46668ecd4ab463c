"""Experience that arrives a few steps at a time."""

from dataclasses import dataclass, replace
from typing import Self

import jax
import numpy as np

from ..core.experience import Experience

_ROOM = 2**14


@jax.tree_util.register_dataclass
@dataclass
class Pool:
    """Checked steps wait in a buffer, because adding one to the statistics costs as much as adding thousands."""

    settled: Experience
    waiting: np.ndarray  # [4, room]: states, actions, rewards and next states
    size: int
    visits: np.ndarray  # [S, A], with the waiting steps

    @classmethod
    def of(cls, experience: Experience) -> Self:
        return cls(experience, np.zeros((4, _ROOM)), 0, np.array(experience.visits))

    def add(self, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, next_states: np.ndarray) -> None:
        end = self.size + len(states)
        if end > self.waiting.shape[1]:
            self.settled, self.size = self.total().including(states, actions, rewards, next_states), 0
            self.waiting = np.zeros((4, _ROOM))
        else:
            self.waiting[:, self.size : end] = states, actions, rewards, next_states
            self.size = end
        np.add.at(self.visits, (states, actions), 1)

    def total(self) -> Experience:
        """All of it. This changes nothing, so looking has no effect on how later sums are rounded."""
        if not self.size:
            return self.settled
        states, actions, rewards, next_states = self.waiting[:, : self.size]
        return self.settled.including(states.astype(int), actions.astype(int), rewards, next_states.astype(int))

    def settle(self) -> Experience:
        self.settled, self.size = self.total(), 0
        return self.settled

    def packed(self) -> Self:
        """Without the unused part of the buffer."""
        return replace(self, waiting=self.waiting[:, : self.size])

    def unpacked(self) -> Self:
        return replace(self, waiting=np.pad(self.waiting, ((0, 0), (0, _ROOM - self.size))))
