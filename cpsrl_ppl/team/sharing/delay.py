"""News that takes a fixed time to arrive."""

from dataclasses import dataclass, replace
from typing import Self

from ...runtime.arrays import Array, pytree
from ...runtime.checks import whole_number
from ...spec.statistics import Statistics
from .base import Channel, History, News, Outset, Sharing


@dataclass(frozen=True)
class Delay(Sharing):
    """A plan made at step t rests on every step before t − `steps`. That holds for the agent's own steps too."""

    steps: int

    def __post_init__(self) -> None:
        object.__setattr__(self, "steps", whole_number("steps", self.steps, 0))

    def open(self, outset: Outset) -> Channel | None:
        lag = min(self.steps, outset.steps)
        return _Queue(outset.known, History.empty(lag + 1, len(outset.peers))) if lag else None


@pytree
class _Queue(Channel):
    history: History  # one step longer than the delay

    def push(self, news: News, pooled: Statistics, time: Array) -> Self:
        history = self.history.keeping(news, time)
        arriving = history.at(time + 1 - len(history.news.counted))
        return replace(self, known=self.known.record(*arriving), history=history)
