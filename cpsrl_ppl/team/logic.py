"""One team's state, and the pure steps that every driver takes it through.

    while running:
        if team.due: team = team.replan(rules, positions, 0, rules.planners)
        actions = team.act(rules, agents, states, stage)
        team = team.observe(...).tick(rules)

The team never sees the true MDP. Its randomness is a function of (key, epoch, agent).
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.checks import ConvergenceError
from ..core.experience import Experience
from ..core.runtime import Array, block_width, for_blocks, joined, namespace, on_cores, over, put_block, pytree, static
from ..inference import population
from ..inference.health import Health
from ..inference.model import Conditioned, Model
from ..inference.population import Population
from ..planning.planner import UNCONVERGED
from ..planning.stationary import EXACT_STATES
from .protocols import Protocol
from .strategies import Strategy, View

LEAST_SHARE = 2**18  # in `Rules.cost`: a few milliseconds, which repay handing them to another core
_SLOT_COST = 4  # in planning, a slot of a list costs as much as this many cells of a dense row


@pytree
class Rules:
    """What stays fixed through a run. The number of agents is traced, so one compilation serves a sweep."""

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
        return bool(slots and _SLOT_COST * slots < S and is_solvable and self.strategy.any_layout)

    @property
    def cost(self) -> int:
        """Roughly, of one agent's plan, in cells of a dense row."""
        S, A, K = self.model.space.support.shape
        return 256 + S * A * (_SLOT_COST * (self.model.slots or 0) if self.plans_on_lists else K)

    def in_batches(self, plan: Callable[[np.ndarray, int], Any], planners: int, room: int, cores: int) -> Any:
        """On the host, divide planners among as many of these cores as they are worth, and join what they make.

        `plan(indices, count)` gets `room` indices, of which the first `count` matter, and gives a row for each.
        """
        shares = min(max(planners * self.cost // LEAST_SHARE, 1), cores)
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


@pytree
class Team:
    experience: Experience
    policies: Array  # [capacity, stages, S]
    memories: Any  # [capacity, ...], or None for a strategy that keeps nothing
    earlier: Experience | None  # at the last plan, if there are memories
    limits: Array  # [S, A]: the visits that end this epoch
    time: Array
    epochs: Array  # plans so far
    length: Array  # of this epoch so far
    last_length: Array
    due: Array  # the next thing to do is to replan
    failed: Array  # a plan could not be trusted

    @classmethod
    def start(cls, rules: Rules, experience: Experience, capacity: int) -> Self:
        """A team of up to `capacity` agents, from `capacity_for`, that has yet to plan."""
        rows = rules.width if rules.strategy.shared else capacity
        memories = jax.tree.map(lambda x: np.zeros((rows, *x.shape), x.dtype), memory_shapes(rules, experience))
        earlier, zero = None if memories is None else experience, np.int64(0)
        policies, limits = rules.no_policies(rows), np.zeros(rules.model.space.shape, np.int64)
        return cls(experience, policies, memories, earlier, limits, zero, zero, zero, zero, np.True_, np.False_)

    def replan(self, rules: Rules, positions: Array, first: Array, count: Array) -> Self:
        """Begin an epoch, with plans for `count` agents, of which row i is agent `first + i`.

        `positions[i]` comes from `refit`, and is empty on the conjugate route.
        """
        posterior, fresh = rules.model.given(self.experience), rules.protocol.forgets(self.time, self.length)

        def plan_block(rows: Array, state: tuple[Array, Any, Array]) -> tuple[Array, Any, Array]:
            def plan(row: Array) -> tuple[Array, Array, Any]:
                memory = jax.tree.map(lambda kept: kept[row], state[1])
                view = replace(rules.view(posterior, positions[row]), earlier=self.earlier, memory=memory)
                return rules.plan_one(view, self.epochs, first + row, fresh)

            policies, solved, memories = over(plan, rows)
            stored = jax.tree.map(lambda old, new: put_block(old, rows, new), state[:2], (policies, memories))
            return *stored, state[2] | (~solved & (rows < count)).any()

        state = (self.policies, self.memories, self.failed)
        policies, memories, failed = for_blocks(count, rules.width, plan_block, state)
        earlier = self.earlier and self.experience
        return replace(self.next_epoch(rules), policies=policies, memories=memories, earlier=earlier, failed=failed)

    def next_epoch(self, rules: Rules) -> Self:
        """The schedule's part of replanning."""
        visits = self.experience.visits
        xp = namespace(visits)
        limits = xp.maximum(xp.ceil((rules.growth or 1) * visits).astype(np.int64), visits + 1)
        epochs, length = self.epochs + 1, np.int64(0)
        return replace(self, limits=limits, epochs=epochs, length=length, last_length=self.length, due=np.False_)

    def act(self, rules: Rules, agents: Array, states: Array, stage: Array) -> Array:
        return self.policies[0 if rules.strategy.shared else agents, stage, states].astype(int)

    def observe(self, rules: Rules, states: Array, actions: Array, slots: Array, rewards: Array, live: Array) -> Self:
        """Pool the `live` ones of a batch of steps."""
        team = replace(self, experience=self.experience.record(states, actions, slots, rewards, live))
        if rules.growth is None:
            return team
        grown = team.experience.visits[states, actions] >= self.limits[states, actions]
        return replace(team, due=self.due | (live & grown).any())

    def tick(self, rules: Rules) -> Self:
        """End a joint step."""
        time, length = self.time + 1, self.length + 1
        return replace(
            self, time=time, length=length, due=self.due | rules.protocol.is_over(time, length, self.last_length)
        )

    def check(self) -> None:
        """On the host, turn the failure flag into an error."""
        if self.failed:
            raise ConvergenceError(f"in epoch {self.epochs}, a sampled MDP was not finite or {UNCONVERGED}")


def capacity_for(agents: int) -> int:
    """Room for whole blocks of this many agents, in coarse steps so that team sizes share compilations."""
    unit = max(128, block_width(1, agents), 1 << max(agents.bit_length() - 3, 0))
    return -(-agents // unit) * unit


def memory_shapes(rules: Rules, experience: Experience) -> Any:
    """The shapes of what one agent remembers."""
    if type(rules.strategy).remember is Strategy.remember:
        return None
    return _first_memory.eval_shape(rules, experience)


@jax.jit
def _first_memory(rules: Rules, experience: Experience) -> Any:
    view = rules.view(rules.model.given(experience), jnp.zeros(rules.model.dimension))
    return rules.strategy.remember(view, rules.key)


def refit(rules: Rules, team: Team, chains: Population | None) -> tuple[Population, np.ndarray, Health]:
    """On the host, bring the NUTS chains up to the team's experience. Gives a draw for each planner, and spares."""
    experience = jax.tree.map(np.array, team.experience)
    rng = np.random.default_rng([*np.asarray(jax.random.key_data(rules.key)), int(team.epochs)])
    chains = chains or population.start(rules.model, experience, rng)
    try:
        chains, draws, health = population.refit(rules.model, chains, experience, int(rules.planners), rng)
    except ConvergenceError as error:
        raise ConvergenceError(f"at step {team.time}, {error}") from None
    return chains, rng.permutation(draws.reshape(-1, rules.model.dimension)), health
