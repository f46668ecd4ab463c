"""The contract for a strategy, which says which world each agent plans in."""

from collections.abc import Callable
from dataclasses import dataclass, fields
from typing import Any, ClassVar, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from numpyro.distributions import Distribution

from ...beliefs.base import RewardBelief, Rows, TransitionBelief
from ...inference.model import ConditionalPosterior, Model, draw_mdp, mdp_of
from ...inference.prior import CompiledPrior
from ...planning.world import World
from ...runtime.arrays import Array
from ...spec.experience import Experience
from ...spec.statistics import Statistics
from ..protocols import TeamProtocol


@dataclass(frozen=True)
class View:
    """What one agent knows when it plans."""

    model: Model  # the prior
    statistics: Statistics
    transitions: TransitionBelief  # the posterior, given the agent's own draw of the sites that are not exact
    rewards: RewardBelief
    restarts: bool  # a terminal state leads back to the start
    memory: Any = None  # what `Strategy.remember` gave
    earlier: Statistics | None = None  # the data at the agent's last plan, for strategies with memory
    outlook: Any = None  # what `Strategy.survey` gave
    place: Array = 0  # the agent's number among its peers

    @classmethod
    def of(cls, posterior: ConditionalPosterior, position: Array, restarts: bool) -> Self:
        return cls(posterior.model, posterior.statistics, *posterior.beliefs(position), restarts)

    @property
    def experience(self) -> Experience:
        return Experience.of(self.statistics, self.model.space)

    @property
    def possible(self) -> Array:
        """The slots `[S, A, K]` that the prior allows."""
        return self.model.space.support.mask

    def sample(self, key: Array) -> World:
        """A world drawn from the posterior."""
        mdp, _ = draw_mdp(self.model.space, self.transitions, self.rewards, key, jnp.float32)
        return World.of(mdp, restarts=self.restarts)

    def world_of(self, rows: Rows, rewards: Array | Distribution) -> World:
        return World.of(mdp_of(self.model.space, rows, rewards), restarts=self.restarts)


class Circumstances(NamedTuple):
    """What a strategy that surveys is told about its team."""

    peers: Array  # how many agents learn the same MDP
    time: Array  # in joint steps
    steps: Array  # the length of the run, or 0 if that is not known
    key: Array  # the same for the whole team in this epoch
    horizon: int | None  # None in the continuing protocol


@dataclass(frozen=True)
class Strategy:
    """Subclass this as a frozen dataclass, and define `world` with `jax.numpy`."""

    name: ClassVar[str]
    shared: ClassVar[bool] = False  # one agent plans for all
    growth: ClassVar[Any] = None  # or a number: replan, within an episode too, when a count has grown by this factor
    any_layout: ClassVar[bool] = False  # `world` leaves a sample's rows as they are, so they may be short lists
    surveys: ClassVar[bool] = False  # it defines `survey` and `earliest_replan`, and only news ends its epochs

    @property
    def supports_sparse_rows(self) -> bool:
        """`any_layout`, except that a subclass that overrides `world` does not inherit it, and must set it again."""
        classes = map(vars, type(self).__mro__)
        return next(own for own in classes if own.keys() & {"world", "any_layout"}).get("any_layout", False)

    @property
    def label(self) -> str:
        """The name, with any settings that are not the defaults. A class that only inherits a name goes by its own."""
        name = self.name if "name" in vars(type(self)) or "name" in vars(self) else type(self).__name__
        settings: list[Any] = [(each.name, getattr(self, each.name), each.default) for each in fields(self)]
        changed = [f"{option}={value!r}" for option, value, default in settings if not np.array_equal(value, default)]
        return f"{name}({', '.join(changed)})" if changed else name

    def require_independent_plans(self, what: str) -> None:
        """Refuse to serve agents that differ, unless each plan rests on nothing but the agent's present posterior."""
        follows_counts = self.growth is not None and not self.surveys
        if self.shared or follows_counts or type(self).remember is not Strategy.remember:
            why = "makes one plan for all" if self.shared else "keeps its draws in step with one pool of counts"
            raise ValueError(
                f"strategy {self.label!r} {why}, so it cannot be used with {what}: use 'thompson' or 'auto'"
            )

    def world(self, view: View, key: Array) -> World:
        """The world to plan in. With m * A actions, action i of its policy is played as i % A."""
        raise NotImplementedError

    def prepared(self, prior: CompiledPrior) -> "Strategy":
        """Fill in settings that depend on the prior, or refuse it."""
        return self

    def live(self) -> "Strategy":
        """The strategy for a team that does not play in lockstep."""
        return self

    def remember(self, view: View, key: Array) -> Any:
        """What the agent keeps for `world` and its next plan. `view.memory` is the last result, or None at a start."""
        return None

    def survey(self, views: Callable[[Callable[[View], Any]], Any], team: Circumstances) -> Any:
        """Work that agents with the same data share, which `world` reads as `view.outlook`.

        `views(function)` applies a function to the views at several draws of the sampled sites, and stacks the results.
        """
        raise NotImplementedError

    def earliest_replan(self, time: Array, protocol: TeamProtocol) -> Array:
        """The time before which no news ends an epoch that begins at this one."""
        raise NotImplementedError


@dataclass(frozen=True)
class Thompson(Strategy):
    """Each agent plans in its own draw from the posterior."""

    name = "thompson"
    any_layout = True

    def world(self, view: View, key: Array) -> World:
        return view.sample(key)


@dataclass(frozen=True)
class Shared(Thompson):
    """The whole team plans in one draw."""

    name = "shared"
    shared = True
