"""Optimism: the posterior mean, plus a bonus of ξ standard deviations on each pair.

The deviation σ is that of r + P · V under the posterior, given the values V of the optimistic MDP itself. So the bonus
is large only where not knowing matters, and it reaches back through the plan, which makes exploration deep.

As in Lai's (1987) index for bandits, ξ² grows as the log of the pair's share of the team's budget over its visits. A
long run explores hard at first, a short one does not, and a pair that has had its share gets little more. An episodic
budget counts episodes, since a plan adds up the bonus of all its steps.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax import lax

from ...planning.world import World
from ...runtime import philox
from ...runtime.arrays import Array
from ...runtime.checks import whole_number
from .base import Circumstances, View
from .greedy import Greedy
from .mean import MeanMDP

# These were fitted together, on the problems that docs/performance.md names.
_LEAST, _SLOPE, _SHARE = 0.5, 1.9, 0.2  # ξ² = _LEAST + _SLOPE log(1 + _SHARE budget / (pairs (visits + 1)))
_ROWS = 0.55  # rows get this share of ξ, since their bonus and V feed each other
_MOST_SKEW = 6
_JITTER = 0.1  # of σ: it breaks ties, so that agents split up
_UNKNOWN_STEPS = 10  # for each pair: what an agent is taken to have left, if that is not known


class Outlook(NamedTuple):
    mean: MeanMDP
    bonus: Array  # [S, A]
    deviation: Array  # [S, A]: σ
    team: Circumstances


@dataclass(frozen=True)
class Bonus(Greedy):
    """Every agent takes the whole bonus.

    Args:
        optimism: multiplies the bonus.
        steps: how long each agent will play. By default the length of a simulation. If it is not known or has passed,
            the team expects to go on for at least as long as it has so far.
    """

    name = "bonus"
    optimism: float = 1.0
    steps: int | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 <= self.optimism < float("inf"):
            raise ValueError(f"optimism must not be negative, but is {self.optimism}")
        if self.steps is not None:
            whole_number("steps", self.steps)

    def survey(self, views: Callable[[Callable[[View], Any]], Any], team: Circumstances) -> Outlook:
        mean: MeanMDP = super().survey(views, team)
        visits, left = mean.visits, (self.steps or team.steps) - team.time
        pairs = jnp.maximum(((mean.world.rewards > -jnp.inf) & ~mean.world.terminal[:, None]).sum(), 1)
        to_come = jnp.where(left > 0, team.peers * left, jnp.maximum(visits.sum(), team.peers * _UNKNOWN_STEPS * pairs))
        share = _SHARE * (visits.sum() + to_come) / ((team.horizon or 1) * pairs * (visits + 1))
        width = self.optimism * jnp.sqrt(_LEAST + _SLOPE * jnp.log1p(share))
        return Outlook(mean, *_bonus(mean, width, team.horizon), team)

    def world(self, view: View, key: Array) -> World:
        return with_bonus(view.outlook, view.outlook.bonus, key)


def with_bonus(outlook: Outlook, bonus: Array, key: Array) -> World:
    world, jitter = outlook.mean.world, philox.normal(key, bonus.shape, jnp.float32)
    return replace(world, rewards=world.rewards + bonus + _JITTER * outlook.deviation * jitter)


def _bonus(mean: MeanMDP, width: Array, horizon: int | None) -> tuple[Array, Array]:
    """The bonus and σ, by value iteration. Only V's differences matter, and only roughly, so it stops early."""
    world, S = mean.world.centred(), len(width)
    by_rewards = mean.spread * (width + mean.skew.clip(0, _MOST_SKEW) * width**2 / 6)  # a long upper tail adds to it

    def sweep(state: tuple[Array, ...]) -> tuple[Array, ...]:
        count, values, *_ = state
        ahead, squares = world.expected(values), world.expected(values**2)
        by_rows = jnp.sqrt(mean.doubt * jnp.maximum(squares - ahead**2, 0))
        capped = jnp.clip(values.max() - ahead, 0, _ROWS * width * by_rows)  # no row beats going to the best state
        bonus = jnp.sqrt(by_rewards**2 + capped**2)
        change = (world.rewards + bonus + ahead).max(-1) - values
        values += change if horizon else 0.75 * change  # damping lets periodic chains settle
        goes_on = jnp.ptp(change) * (20 + S) > jnp.ptp(values)
        return count + 1, values - values.mean(), bonus, jnp.sqrt(mean.spread**2 + by_rows**2), goes_on

    start = (0, jnp.zeros(S), width, width, True)
    return lax.while_loop(lambda state: (state[0] <= (horizon or 20 + S)) & state[-1], sweep, start)[2:4]
