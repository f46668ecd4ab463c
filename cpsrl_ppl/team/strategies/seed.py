"""Seed sampling, after Dimakopoulou and Van Roy (2018): keep your draw, and move it with the team's data.

An agent keeps the random variates behind its draw, and each belief says how to move them as data come in. The moved
draw is an exact sample of the new posterior, and as close to the old one as the data allow.
"""

from dataclasses import dataclass
from typing import Self

import jax

from ...beliefs.base import Parameters
from ...inference.prior import CompiledPrior
from ...planning.world import World
from ...runtime.arrays import Array
from .base import Strategy, View

_PARTS = ("transitions", "rewards")


@dataclass(frozen=True)
class Seed(Strategy):
    """Draws last an episode, and the team replans within it whenever a pooled count has grown by `growth`.

    `growth=1` replans after every step. In the continuing protocol a draw lasts until the time has doubled.
    """

    name = "seed"
    growth: float = 2.0  # type: ignore[misc]

    def __post_init__(self) -> None:
        if not 1 <= self.growth < float("inf"):
            raise ValueError(f"growth must be at least 1, not {self.growth}")

    def prepared(self, prior: CompiledPrior) -> Self:
        if sites := prior.routing.sampled:
            raise ValueError(
                f"the seed strategy needs a conjugate prior, and {', '.join(sites)} would go to a sampler. Chains "
                "follow new data by resampling, which swaps an agent's draw for another's, and moving each chain alone "
                "would leave the draws inexact. Use 'thompson'"
            )
        return self

    def remember(self, view: View, key: Array) -> dict[str, Parameters]:
        """The noise behind the agent's draw of each part of the MDP."""
        keys = dict(zip(_PARTS, jax.random.split(key), strict=True))
        if view.memory is None:
            return {part: getattr(view, part).draw_noise(keys[part]) for part in _PARTS}
        data = view.earlier, view.statistics
        return {part: getattr(view.model, part).move_noise(view.memory[part], keys[part], *data) for part in _PARTS}

    def world(self, view: View, key: Array) -> World:
        rewards = view.rewards.realise(view.memory["rewards"]).rewards
        return view.world_of(view.transitions.realise(view.memory["transitions"]), rewards)
