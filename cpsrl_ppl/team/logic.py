"""One team's state, and the pure steps that every driver takes it through.

    while running:
        if team.due: team = team.replan(rules, positions, 0, rules.planners)
        actions = team.act(rules, agents, states, stage)
        team = team.observe(...).tick(rules)

The team never sees the true MDP. Its randomness is a function of (key, epoch, agent).
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..core.checks import ConvergenceError
from ..core.experience import Experience
from ..core.parallel import block_width, for_blocks, over, put_block
from ..core.runtime import Array, namespace, pytree
from ..inference import population
from ..inference.health import Health
from ..inference.population import Population
from ..planning.planner import UNCONVERGED
from .rules import Rules
from .strategies import Strategy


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


def capacity_for(rules: Rules, agents: int) -> int:
    """Room for whole blocks of this many agents, in coarse steps so that team sizes share compilations.

    Unused room is copied with the rest, so the steps are finer where policies are large.
    """
    least = 128 if rules.no_policies(1).nbytes <= 2**12 else 16
    unit = max(least, block_width(1, agents), 1 << max(agents.bit_length() - 3, 0))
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
