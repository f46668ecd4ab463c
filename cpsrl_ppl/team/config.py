"""What stays fixed while a team plays."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Self

import numpy as np

from ..inference.model import Model
from ..runtime.arrays import Array, pytree, static
from ..runtime.parallel import block_width
from .protocols import TeamProtocol
from .schedules.base import grown
from .strategies import NAMED
from .strategies.base import Strategy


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
    key: Array  # of the team's draws
    protocol: TeamProtocol = static()
    signed: Signed = static()
    width: int = static()  # how many agents plan at once
    given_visits: Array | None = None  # [S, A]: those of a log that the team starts from, which end no epoch
    groups: Array | None = None  # [the most agents]: the group of each, if there are several

    @classmethod
    def of(
        cls,
        model: Model,
        agents: int,
        key: Array,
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
        return cls(model, np.int64(agents), key, protocol, signed, width, groups=groups)

    @property
    def strategy(self) -> Strategy:
        return self.signed.strategy

    @property
    def planners(self) -> Array:
        """How many agents plan in each epoch."""
        return 1 if self.strategy.shared else self.agents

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

    def visit_limits(self, visits: Array) -> Array | None:
        """The visits `[S, A]` that end the epoch: by the strategy's `growth` if set, else by the schedule."""
        growth, given = self.strategy.growth, 0 if self.given_visits is None else self.given_visits
        own = visits - given
        limits = self.protocol.replanning.visit_limits(own) if growth is None else grown(own, growth)
        return None if limits is None else limits + given

    def no_policies(self, count: int) -> np.ndarray:
        S, A, _ = self.model.space.member_shape
        return np.zeros((count, self.protocol.stages, S), np.min_scalar_type(A))
