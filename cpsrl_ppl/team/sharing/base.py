"""The contract for a sharing rule: the rule as a user gives it, and the channel that carries its news in a run."""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ...inference.prior import CompiledPrior
from ...runtime.arrays import Array, pytree
from ...runtime.limits import require_memory
from ...spec.statistics import Statistics
from ...spec.steps import Steps
from ..strategies.base import Strategy


class Outset(NamedTuple):
    """What a rule is told as a run begins."""

    known: Statistics  # to all
    peers: np.ndarray  # for each agent of the sweep's largest team, how many of this team are in its group
    states: int  # of one group
    steps: int  # that the run lasts


class News(NamedTuple):
    """One joint step, with a row for each agent. There may be more rows than the sweep's largest team has agents."""

    steps: Steps
    counted: Array  # the agent is in this team, and its step was not idle

    @classmethod
    def empty(cls, shape: tuple[int, ...]) -> Self:
        index = np.zeros(shape, np.int32)
        return cls(Steps(index, index, index.astype(float), index, slots=index), index.astype(bool))

    def of_first(self, agents: int) -> Self:
        return jax.tree.map(lambda column: column[:agents], self)


@pytree
class Channel:
    """A rule's state in compiled code. A subclass adds what is on its way."""

    # What plans rest on: the same for all agents, or with a first axis that gives each its own.
    known: Statistics

    def push(self, news: News, pooled: Statistics, time: Array) -> Self:
        """Take the step made at `time`, and deliver all that is due by its end. `pooled` holds every step so far."""
        raise NotImplementedError

    @property
    def is_private(self) -> bool:
        return self.known.visits.ndim == 3


@dataclass(frozen=True)
class Sharing:
    """Subclass this as a frozen dataclass. Its `repr` identifies it, in results and in resume folders."""

    @classmethod
    def parse(cls, setting: str, agents: int) -> Self:
        """From what follows its name and a colon on the command line."""
        return cls(*([int(setting)] if setting else []))

    def check(self, prior: CompiledPrior, strategy: Strategy, agents: int) -> None:
        """Refuse a team that it cannot serve."""

    def open(self, outset: Outset) -> Channel | None:
        """The channel before the first step, or None if all news arrives at once."""
        raise NotImplementedError

    def rounds(self, channel: Any, steps: int) -> int:
        """How often the team has exchanged news in this many steps."""
        return steps

    def messages_per_round(self, agents: Array) -> Array:
        """By default each agent reports to a hub, and gets one answer."""
        return 2 * agents


@dataclass(frozen=True)
class Instant(Sharing):
    """The default: a plan rests on every step before it."""

    def open(self, outset: Outset) -> None:
        return None


@pytree
class History:
    """The latest few joint steps, in a ring."""

    news: News  # [length, agents]

    @classmethod
    def empty(cls, length: int, agents: int) -> Self:
        require_memory(100.0 * length * agents, f"news of {length:,} steps on its way", "shorten the delay")
        return cls(News.empty((length, agents)))

    def keeping(self, news: News, time: Array) -> Self:
        length, agents = self.news.counted.shape
        return type(self)(
            jax.tree.map(lambda ring, new: ring.at[time % length].set(new), self.news, news.of_first(agents))
        )

    def at(self, times: Array) -> News:
        """Each agent's step at its own entry of `times`. Those before the start do not count."""
        length, agents = self.news.counted.shape
        steps, counted = jax.tree.map(lambda ring: ring[times % length, np.arange(agents)], self.news)
        return News(steps, counted & (times >= 0))
