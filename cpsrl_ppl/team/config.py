"""What stays fixed while a team plays."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import jax.numpy as jnp
import numpy as np

from ..inference.model import Model
from ..runtime.arrays import Array, pytree, static
from ..runtime.parallel import block_width
from ..runtime.streams import key_from
from .membership import places_within
from .protocols import TeamProtocol
from .schedules.base import grown
from .strategies import NAMED
from .strategies.base import Strategy

_ENDLESS = np.int64(2**62)


@dataclass(frozen=True)
class Signed:
    """A strategy, as compiled code knows it: two are interchangeable exactly if their signatures are equal."""

    strategy: Strategy = field(compare=False)
    signature: Hashable = field(default_factory=object)  # by default equal to no other


@pytree
class TeamConfig:
    """A team's model and settings. The number of agents is traced, so one compilation serves a sweep."""

    model: Model
    agents: Array
    words: Array  # of the key of the team's draws
    protocol: TeamProtocol = static()
    signed: Signed = static()
    width: int = static()  # how many agents plan at once
    given_visits: Array | None = None  # [S, A]: those of a log that the team starts from, which end no epoch
    groups: Array | None = None  # [the most agents]: the group of each, if there are several
    places: Array | None = None  # with `groups`: each agent's number within its own
    is_known: Array | None = None  # [S, A]: pairs whose visits teach nothing, and so end no epoch of a survey

    @classmethod
    def of(
        cls,
        model: Model,
        agents: int,
        words: Array,
        protocol: TeamProtocol,
        strategy: Strategy,
        max_agents: int,
        groups: np.ndarray | None = None,
    ) -> Self:
        """Teams of up to `max_agents` share compiled code."""
        if groups is not None:
            strategy.require_independent_plans("groups")
        width = block_width(math.prod(model.space.member_shape), 1 if strategy.shared else max_agents)
        signed = Signed(strategy, strategy) if type(strategy) in NAMED.values() else Signed(strategy)
        is_known = _known_pairs(model) if strategy.surveys else None
        return cls(model, np.int64(agents), words, protocol, signed, width, is_known=is_known).in_groups(groups)

    def in_groups(self, groups: np.ndarray | None) -> Self:
        return replace(self, groups=groups, places=None if groups is None else places_within(groups))

    @property
    def key(self) -> Array:
        return key_from(self.words)

    @property
    def strategy(self) -> Strategy:
        return self.signed.strategy

    @property
    def planners(self) -> Array:
        """How many agents plan in each epoch."""
        return 1 if self.strategy.shared else self.agents

    @property
    def peers(self) -> Array:
        """The number of agents in each group."""
        if self.groups is None:
            return self.agents[None]
        playing = jnp.arange(len(self.groups)) < self.agents
        return jnp.zeros(self.model.space.group_count, int).at[self.groups].add(playing)

    @property
    def plans_last_an_episode(self) -> bool:
        """Whether an agent keeps its plan for a whole episode. If not, it takes a new one in each epoch."""
        return not self.protocol.is_continuing and self.strategy.growth is None

    @property
    def short_rows(self) -> int | None:
        """The length of agents' rows, if the belief, the strategy and the solver all allow short ones."""
        belief, S = self.model.transitions, self.model.space.member_shape[0]
        allowed = self.strategy.supports_sparse_rows and self.protocol.solves_sparse_rows(S)
        return belief.short_rows if belief and allowed else None

    def groups_of(self, agents: Array) -> Array:
        """In compiled code, where unused rows run past the last agent. All are in group 0 if there is just one."""
        return 0 * agents if self.groups is None else self.groups.at[agents].get(mode="clip")

    def place_of(self, agent: Array) -> Array:
        return agent if self.places is None else jnp.asarray(self.places).at[agent].get(mode="clip")

    def visit_limits(self, visits: Array) -> Array | None:
        """The visits `[S, A]` that end the epoch: by the strategy's `growth` if set, else by the schedule."""
        growth, given = self.strategy.growth, 0 if self.given_visits is None else self.given_visits
        own = visits - given
        limits = self.protocol.replanning.visit_limits(own) if growth is None else grown(own, growth)
        if limits is None:
            return None
        return limits + given if self.is_known is None else limits + given + self.is_known * _ENDLESS

    def no_policies(self, count: int) -> np.ndarray:
        S, A, _ = self.model.space.member_shape
        return np.zeros((count, self.protocol.stages, S), np.min_scalar_type(A))


def _known_pairs(model: Model) -> np.ndarray | None:
    """Those with a certain row, and a reward that is a million times surer than the least sure one."""
    if not (model.knows_transitions and model.rewards):
        return None
    spread = np.broadcast_to(model.rewards.spread(), model.space.shape)
    return spread <= 1e-6 * spread.max()
