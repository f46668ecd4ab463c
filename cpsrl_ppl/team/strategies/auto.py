"""The least regret that we can give, with nothing to tune. What it chooses may change between releases."""

import math
from dataclasses import dataclass, replace

from ...inference.prior import CompiledPrior
from .base import Strategy
from .scouts import Scouts

_CELLS_PER_PATIENCE = 2e8


@dataclass(frozen=True)
class Auto(Strategy):
    """`Scouts`, which waits longer between plans where those are costly. The settings are as there.

    A live team acts on news at once, unless it is given an `interval`.
    """

    name = "auto"
    interval: int | None = None
    steps: int | None = None

    def __post_init__(self) -> None:
        Scouts(interval=self.interval, steps=self.steps)  # checks them

    def live(self) -> Strategy:
        return replace(self, interval=self.interval or 1)

    def prepared(self, prior: CompiledPrior) -> Strategy:
        cost = math.prod(prior.model.space.member_shape) / _CELLS_PER_PATIENCE
        return Scouts(interval=self.interval, patience=round(min(max(cost, Scouts.patience), 0.1), 3), steps=self.steps)
