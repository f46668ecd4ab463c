"""The seam for strategies: which world each agent plans in."""

from dataclasses import dataclass, fields
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from ...core.experience import Experience
from ...core.mdp import MDP
from ...core.runtime import Array
from ...inference.model import Conditioned
from ...inference.prior import Prior
from ...planning.world import World


@dataclass(frozen=True)
class View:
    """What one agent knows when it plans."""

    posterior: Conditioned
    position: Array  # its own draw of the sites that NUTS samples
    restarts: bool
    earlier: Experience | None = None  # at the last plan, for strategies with memory
    memory: Any = None
    listed: bool = False  # a sample has lists of successors of its own, not the prior's layout

    @property
    def experience(self) -> Experience:
        return self.posterior.experience

    @property
    def possible(self) -> Array:
        """The slots `[S, A, K]` that the prior allows."""
        return self.posterior.model.space.support.mask

    def sample(self, key: Array) -> World:
        """A world drawn from the posterior."""
        if self.listed:
            return self.world_of(self.posterior.draw_listed(key, self.position))
        return self.world_of(self.posterior.draw(key, self.position, jnp.float32)[0])

    def world_of(self, mdp: MDP) -> World:
        return World.of(mdp, restarts=self.restarts)


@dataclass(frozen=True)
class Strategy:
    """Subclass this as a frozen dataclass, and define `world` with `jax.numpy`."""

    name: ClassVar[str]
    shared: ClassVar[bool] = False  # one agent plans for all
    growth: ClassVar[Any] = None  # or a number: replan, within an episode too, when a count has grown by this factor
    any_layout: ClassVar[bool] = False  # `world` leaves a sample's rows as they are, so they may come as lists

    @property
    def takes_lists(self) -> bool:
        """`any_layout`, unless that was said of an ancestor's `world` and not of this one."""
        classes = map(vars, type(self).__mro__)
        return next(own for own in classes if own.keys() & {"world", "any_layout"}).get("any_layout", False)

    @property
    def label(self) -> str:
        """The name, with any settings that are not the defaults."""
        changed = [f"{f.name}={getattr(self, f.name)!r}" for f in fields(self) if getattr(self, f.name) != f.default]
        return f"{self.name}({', '.join(changed)})" if changed else self.name

    def world(self, view: View, key: Array) -> World:
        """The world to plan in. With m * A actions, action i of its policy is played as i % A."""
        raise NotImplementedError

    def prepared(self, prior: Prior) -> Self:
        """Fill in settings that depend on the prior, or refuse it."""
        return self

    def remember(self, view: View, key: Array) -> Any:
        """What the agent keeps, as `view.memory`. It is None at a fresh start, and else what this last gave."""
        return None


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
