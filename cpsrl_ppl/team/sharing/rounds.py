"""News that is exchanged in rounds: by the clock, or once it is worth it (after Agarwal, Ganguly and Aggarwal 2021)."""

import numbers
from dataclasses import dataclass, replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax

from ...runtime.arrays import Array, pytree
from ...runtime.checks import whole_number
from ...spec.statistics import Statistics
from .base import Channel, News, Outset, Sharing


@dataclass(frozen=True, repr=False)
class Rounds(Sharing):
    """A plan rests on every step before the last round. Give one of the two arguments.

    Args:
        steps: a round is held at each multiple of this.
        growth: a round is called when some agent's own new visits to a pair reach max(1, pooled) · (growth − 1) / n,
            which it can tell without asking. So no pooled count grows by much more than this factor in secret.
            With groups, n is the number of agents in its own.
    """

    steps: int | None = None
    growth: float | None = None

    def __post_init__(self) -> None:
        if (self.steps is None) == (self.growth is None):
            raise ValueError("Rounds takes either steps= or growth=")
        if self.steps is not None:
            object.__setattr__(self, "steps", whole_number("steps", self.steps))
        elif isinstance(self.growth, numbers.Real) and 1 < float(self.growth) < np.inf:
            object.__setattr__(self, "growth", float(self.growth))
        else:
            raise ValueError(f"growth must be a number above 1, not {self.growth!r}")

    @classmethod
    def parse(cls, setting: str, agents: int) -> Self:
        """`50` for every 50 steps, or `x2` for a growth of 2."""
        return cls(growth=float(setting[1:])) if setting.startswith("x") else cls(int(setting))

    def __repr__(self) -> str:
        return f"Rounds(steps={self.steps})" if self.steps else f"Rounds(growth={self.growth:.15g})"

    def open(self, outset: Outset) -> Channel:
        known, peers = outset.known, outset.peers
        if self.growth is None:
            assert self.steps is not None
            return _ByClock(known, np.int64(min(self.steps, outset.steps + 1)))
        unshared = np.zeros((len(peers), outset.states, known.visits.shape[1]), np.int64)
        return _ByGrowth(known, np.float64(self.growth), peers, known.visits, unshared, np.int64(0))

    def rounds(self, channel: Any, steps: int) -> int:
        return steps // self.steps if self.steps else int(channel.rounds)


@pytree
class _ByClock(Channel):
    period: Array

    def push(self, news: News, pooled: Statistics, time: Array) -> Self:
        return lax.cond((time + 1) % self.period == 0, lambda: replace(self, known=pooled), lambda: self)


@pytree
class _ByGrowth(Channel):
    growth: Array
    peers: Array  # [agents]
    given_visits: Array  # those of a log, which the schedules leave out too
    unshared: Array  # [agents, S, A]: each agent's visits since the last round
    rounds: Array

    def push(self, news: News, pooled: Statistics, time: Array) -> Self:
        agents, S, _ = self.unshared.shape
        steps, counted = news.of_first(agents)
        pairs, own = (steps.states, steps.actions), (np.arange(agents), steps.states % S, steps.actions)
        unshared = self.unshared.at[own].add(counted.astype(int))
        shared = jnp.maximum(self.known.visits[pairs] - self.given_visits[pairs], 1)
        return lax.cond(
            (counted & (self.peers * unshared[own] >= shared * (self.growth - 1))).any(),
            lambda: replace(self, known=pooled, unshared=0 * unshared, rounds=self.rounds + 1),
            lambda: replace(self, unshared=unshared),
        )
