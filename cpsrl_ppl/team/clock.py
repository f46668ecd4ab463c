"""The one rule for when a team replans. An *epoch* is the time from one plan to the next.

Every runner takes a `Clock` through the same calls, on NumPy arrays or in compiled code:

    if clock.due: clock = clock.begin_epoch(config, visits), and the agents plan
    the agents act, and their steps are pooled
    clock = clock.after_visits(...).at(time)

The start of an episode ends an epoch too. Only a runner knows when that is, and says so with `ending_if`. Under a
strategy that surveys it does not, and news waits for the `earliest` time that the strategy allows.

A continuing team may have *parts* that each keep the schedule by their own counts: its groups, or the agents of a
network. The team's epoch then ends with that of any part, and only the parts whose epochs ended take new plans.
"""

from typing import Any, NamedTuple, Self

import numpy as np

from ..runtime.arrays import Array, array_module
from ..storage.archive import Arrays, nested, under
from .config import TeamConfig

NEVER = np.int64(np.iinfo(np.int64).max)
# The fields, in a file.
_SAVED_AS = ("time", "epoch", "began", "deadline", "visit_limits", "renewed", "earliest", "due")


class Parts(NamedTuple):
    """With an entry for each part."""

    epoch: Array  # the team's, when its own began. 0 makes it due
    began: Array
    deadline: Array


class Clock(NamedTuple):
    time: Array  # in joint steps
    epoch: Array  # how many have begun
    began: Array  # the time at which this one did
    deadline: Array  # the time at which it ends
    visit_limits: Array | None  # [S, A]: it ends when any pair's visits reach its limit
    renewed: Array  # the last epoch at which agents with memory had to discard it and draw afresh
    earliest: Array | None  # the first time at which visits can end it
    parts: Parts | None  # the first axis of `visit_limits` divides evenly among them
    due: Array  # the epoch is over, so the next thing to do is to replan

    @classmethod
    def start(cls, config: TeamConfig, listeners: int | None = None) -> Self:
        """With `listeners`, that many agents each bring visits of their own, along a first axis."""
        space, zero = config.model.space, np.int64(0)
        limits = config.visit_limits(np.zeros((listeners, *space.shape) if listeners else space.shape, np.int64))
        count = listeners or space.group_count
        parts = Parts(*np.zeros((3, count), np.int64)) if count > 1 and config.protocol.is_continuing else None
        return cls(zero, zero, zero, NEVER, limits, zero, zero if config.strategy.surveys else None, parts, np.True_)

    def begin_epoch(self, config: TeamConfig, visits: Array) -> Self:
        protocol, time, epoch = config.protocol, self.time, self.epoch + 1
        began = self.parts.began if self.parts else self.began
        length = protocol.replanning.max_length(time, time - began)
        renewed = array_module(epoch).where(protocol.renews_draws(time, self.began), epoch, self.renewed)[()]
        deadline = NEVER if length is None else time + length
        limits, parts = config.visit_limits(visits), self.parts
        if parts:
            xp, by_part = array_module(self, visits), (len(parts.epoch), -1)
            over = (parts.epoch == 0) | (time >= parts.deadline)
            if limits is not None and self.visit_limits is not None:
                over |= (visits >= self.visit_limits).reshape(by_part).any(-1)
                limits = xp.where(over[:, None], limits.reshape(by_part), self.visit_limits.reshape(by_part))
                limits = limits.reshape(visits.shape)
            parts = Parts(*(xp.where(over, new, old) for new, old in zip((epoch, time, deadline), parts, strict=True)))
            deadline = parts.deadline.min()
        earliest = None if self.earliest is None else config.strategy.earliest_replan(time, protocol)
        return type(self)(time, epoch, time, deadline, limits, renewed, earliest, parts, np.False_)

    def epoch_of(self, parts: Array) -> Array:
        """The epoch from which the plans of these parts must be."""
        return self.parts.epoch[parts] if self.parts else self.epoch

    def restarted(self) -> Self:
        """With every agent due to draw afresh."""
        parts = self.parts._replace(epoch=0 * self.parts.epoch) if self.parts else None
        return self._replace(due=np.True_, renewed=self.epoch + 1, parts=parts)

    def after_news(self, visits: Array) -> Self:
        """After steps at any pairs have been added to the `visits` that plans rest on."""
        return self if self.visit_limits is None else self._with_news((visits >= self.visit_limits).any())

    def after_visits(self, visits: Array, states: Array, actions: Array, counted: Array | None = None) -> Self:
        """After steps at these pairs have been added to the pooled `visits`."""
        if self.visit_limits is None:
            return self
        reached = visits[states, actions] >= self.visit_limits[states, actions]
        return self._with_news((reached if counted is None else reached & counted).any())

    def _with_news(self, is_news: Array) -> Self:
        if self.earliest is None:
            return self.ending_if(is_news)
        brings_forward = is_news & (self.earliest < self.deadline)
        return self._replace(deadline=array_module(is_news).where(brings_forward, self.earliest, self.deadline)[()])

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
        parts = self.parts._asdict() if self.parts else None
        return nested(**{name: getattr(self, name) for name in _SAVED_AS}, parts=parts)

    def unpack(self, arrays: Arrays) -> Self:
        """The clock that `pack` saved. Fields that are None in this one stay None."""
        saved: dict[str, Any] = {name: arrays[name][()] for name in _SAVED_AS if getattr(self, name) is not None}
        return self._replace(**saved, parts=Parts(**under(arrays, "parts")) if self.parts else None)
