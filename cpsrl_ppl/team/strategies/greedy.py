"""Planning in the posterior mean, again whenever there is news. It never explores on purpose."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ...planning.world import World
from ...runtime.arrays import Array, array_module
from ...runtime.checks import whole_number
from ..protocols import TeamProtocol
from .base import Circumstances, Strategy, View
from .mean import MeanMDP


@dataclass(frozen=True)
class Greedy(Strategy):
    """Plans outlast episodes, and end within them.

    Args:
        growth: it is news when some pair's pooled visits have grown by this factor.
        interval: the team acts on news every so many steps of an episode, and sooner at the start of a run. By default
            twice an episode, which costs about as much as Thompson sampling.
        patience: an epoch lasts at least this share of the time so far.
    """

    name = "greedy"
    surveys = True
    growth: float = 1.5  # type: ignore[misc]
    interval: int | None = None
    patience: float = 0.005

    def __post_init__(self) -> None:
        if not (1 <= self.growth < float("inf") and 0 <= self.patience <= 1):
            raise ValueError(f"growth must be at least 1, and patience between 0 and 1, in {self}")
        if self.interval is not None:
            whole_number("interval", self.interval)

    def earliest_replan(self, time: Array, protocol: TeamProtocol) -> Array:
        xp, stage = array_module(time), time % protocol.stages
        interval = self.interval or (protocol.stages + 1) // 2
        until_next = xp.minimum(interval - stage % interval, protocol.stages - stage)
        return time + xp.maximum(xp.minimum(until_next, time // 4), xp.int64(self.patience * time))

    def survey(self, views: Callable[[Callable[[View], Any]], Any], team: Circumstances) -> Any:
        return views(MeanMDP.of).pooled()

    def world(self, view: View, key: Array) -> World:
        return view.outlook.world
