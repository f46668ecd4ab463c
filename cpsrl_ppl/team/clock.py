"""The one rule for when a team replans. An *epoch* is the time from one plan to the next.

Every runner takes a `Clock` through the same calls, on NumPy arrays or in compiled code:

    if clock.due: clock = clock.begin_epoch(config, visits), and the agents plan
    the agents act, and their steps are pooled
    clock = clock.after_visits(...).at(time)

The start of an episode ends an epoch too. Only a runner knows when that is, and says so with `ending_if`.
"""

from typing import NamedTuple, Self

import numpy as np

from ..runtime.arrays import Array, array_module
from ..storage.archive import Arrays, nested
from .config import TeamConfig

NEVER = np.int64(np.iinfo(np.int64).max)
_SAVED_AS = ("time", "epoch", "began", "deadline", "visit_limits", "renewed", "due")  # the fields, in a file


class Clock(NamedTuple):
    time: Array  # in joint steps
    epoch: Array  # how many have begun
    began: Array  # the time at which this one did
    deadline: Array  # the time at which it ends
    visit_limits: Array | None  # [S, A]: it ends when any pair's visits reach its limit
    renewed: Array  # the last epoch at which agents with memory had to discard it and draw afresh
    due: Array  # the epoch is over, so the next thing to do is to replan

    @classmethod
    def start(cls, config: TeamConfig) -> Self:
        zero, limits = np.int64(0), config.visit_limits(np.zeros(config.model.space.shape, np.int64))
        return cls(zero, zero, zero, NEVER, limits, zero, np.True_)

    def begin_epoch(self, config: TeamConfig, visits: Array) -> Self:
        protocol, time, epoch = config.protocol, self.time, self.epoch + 1
        length = protocol.replanning.max_length(time, time - self.began)
        renewed = array_module(epoch).where(protocol.renews_draws(time, self.began), epoch, self.renewed)[()]
        deadline = NEVER if length is None else time + length
        return type(self)(time, epoch, time, deadline, config.visit_limits(visits), renewed, np.False_)

    def after_visits(self, visits: Array, states: Array, actions: Array, counted: Array | None = None) -> Self:
        """After steps at these pairs have been added to the pooled `visits`."""
        if self.visit_limits is None:
            return self
        reached = visits[states, actions] >= self.visit_limits[states, actions]
        return self.ending_if((reached if counted is None else reached & counted).any())

    def at(self, time: Array) -> Self:
        """Move to this time, which ends the epoch if it reaches the deadline."""
        return type(self)(time, *self[1:-1], self.due | (time >= self.deadline))

    def ending_if(self, condition: Array) -> Self:
        return type(self)(*self[:-1], self.due | condition)

    def needs_fresh_draw(self, starts_episode: Array, last_planned: Array) -> Array:
        """Whether an agent that keeps its draw, and whose plan is from the epoch `last_planned`, must start anew."""
        return starts_episode | (last_planned < self.renewed)

    def pack(self) -> Arrays:
        """As a file holds it."""
        return nested(**dict(zip(_SAVED_AS, self, strict=True)))

    def unpack(self, arrays: Arrays) -> Self:
        """The clock that `pack` saved. Fields that are None in this one stay None."""
        saved = (None if own is None else arrays[name][()] for name, own in zip(_SAVED_AS, self, strict=True))
        return type(self)(*saved)
