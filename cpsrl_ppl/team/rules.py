"""What stays fixed through a run, and how agents plan under it."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import numpy as np
from jax import lax

from ..core.checks import physical_memory
from ..core.parallel import CELL_BYTES, block_width, on_cores
from ..core.runtime import Array, joined, pytree, static
from ..inference.model import Conditioned, Model
from ..planning.stationary import EXACT_STATES
from .protocols import Protocol
from .strategies import Strategy, View

LEAST_SHARE = 2**18  # in `Rules.cost`: a few milliseconds, which repay handing them to another core
_SLOT_COST = 4  # in planning, a slot of a list costs as much as this many cells of a dense row


@pytree
class Rules:
    """The number of agents is traced, so one compilation serves a sweep."""

    model: Model
    agents: Array
    key: Array
    protocol: Protocol = static()
    strategy: Strategy = static()
    width: int = static()  # how many agents plan at once

    @classmethod
    def of(cls, model: Model, agents: int, key: Array, protocol: Protocol, strategy: Strategy, most: int) -> Self:
        """Teams of up to `most` agents share compiled code."""
        width = block_width(model.space.support.mask.size, 1 if strategy.shared else most)
        return cls(model, np.int64(agents), key, protocol, strategy, width)

    @property
    def planners(self) -> Array:
        return 1 if self.strategy.shared else self.agents

    @property
    def growth(self) -> float | None:
        return self.strategy.growth or self.protocol.growth

    @property
    def plans_on_lists(self) -> bool:
        """Whether that beats dense rows. The stationary planner solves lists exactly only up to some size."""
        S, slots = self.model.space.shape[0], self.model.slots
        is_solvable = S <= EXACT_STATES or not self.protocol.restarts
        return bool(slots and _SLOT_COST * slots < S and is_solvable and self.strategy.takes_lists)

    @property
    def cost(self) -> int:
        """Roughly, of one agent's plan, in cells of a dense row."""
        S, A, K = self.model.space.support.shape
        return 256 // self.width + S * A * (_SLOT_COST * (self.model.slots or 0) if self.plans_on_lists else K)

    def in_batches(self, plan: Callable[[np.ndarray, int], Any], planners: int, room: int, cores: int) -> Any:
        """On the host, divide planners among as many of these cores as they are worth, and join what they make.

        `plan(indices, count)` gets `room` indices, of which the first `count` matter, and gives a row for each.
        """
        affordable = physical_memory() / (4 * CELL_BYTES * self.model.space.support.mask.size)
        shares = max(int(min(planners * self.cost // LEAST_SHARE, cores, affordable)), 1)
        size = min(-(-planners // (shares * self.width)) * self.width, room)

        def batch(first: int) -> Any:
            count = min(size, planners - first)
            made = plan(first + np.arange(room).clip(max=count - 1), count)
            return jax.tree.map(lambda rows: np.asarray(rows)[:count], made)

        return joined(on_cores(batch, range(0, planners, size), shares))

    def no_policies(self, count: int) -> np.ndarray:
        S, A = self.model.space.shape
        return np.zeros((count, self.protocol.stages, S), np.min_scalar_type(A))

    def view(self, posterior: Conditioned, position: Array) -> View:
        return View(posterior, position, self.protocol.restarts)

    def key_of(self, epoch: Array, agent: Array) -> Array:
        return jax.random.fold_in(jax.random.fold_in(self.key, epoch), agent)

    def plan_one(self, view: View, epoch: Array, agent: Array, fresh: Array) -> tuple[Array, Array, Any]:
        """One agent's policy `[stages, S]`, whether it can be trusted, and what the agent now remembers."""
        key = self.key_of(epoch, agent)
        if view.memory is not None:
            remember, blank = self.strategy.remember, replace(view, memory=None)
            key, memory_key = jax.random.split(key)
            memory = lax.cond(fresh, lambda: remember(blank, memory_key), lambda: remember(view, memory_key))
            view = replace(view, memory=memory)

        def solve(listed: bool) -> tuple[Array, Array]:
            return self.protocol.solve(self.strategy.world(replace(view, listed=listed), key))

        if self.plans_on_lists and (lists := view.posterior.lists):
            policy, solved = lax.cond(lists.suffice, lambda: solve(True), lambda: solve(False))
        else:
            policy, solved = solve(False)
        return policy % self.model.space.shape[1], solved, view.memory
