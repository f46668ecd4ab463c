"""Experience that arrives a few steps at a time."""

import numpy as np

from ...runtime.arrays import Array
from ...spec.experience import Experience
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
            self.settled, self.size = self.total().merge(steps), 0
        else:
            indices: Array = steps.states, steps.actions, steps.next_states, steps.slots
            self._indices[:, rows] = indices
            self._rewards[rows], self.size = steps.rewards, rows.stop
        np.add.at(self.visits, (steps.states, steps.actions), 1)

    def total(self) -> Experience:
        """All the experience. Waiting steps stay waiting, so a call does not change how later sums are rounded."""
        return self.settled.merge(self.waiting) if self.size else self.settled

    def settle(self) -> Experience:
        """All the experience, after moving the waiting steps into the statistics."""
        self.settled, self.size = self.total(), 0
        return self.settled
