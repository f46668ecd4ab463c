"""A team whose agents keep their own pace: where each one is, and when it needs a new plan.

An epoch ends when the protocol's schedule says so, or when an agent that has planned in it starts another episode.
So no agent plans twice in one epoch, and its draw has the key (epoch, agent) that the compiled driver gives it.
An agent plans only when it asks for an action, so nobody waits for one that is slow or gone.
"""

from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..core.checks import require_memory
from ..core.experience import Experience
from ..core.parallel import cores, for_blocks, over, put_block
from ..core.runtime import Array, wide_jit, x64
from ..inference.metric import Metric
from ..inference.nuts import Chains
from ..inference.population import Population
from ..team.logic import Team, memory_shapes, refit
from ..team.rules import Rules
from .pool import Pool

_LIVE_BATCH = 32  # agents that plan in one call of compiled code, unless they have memories to be copied in


@jax.tree_util.register_dataclass
@dataclass
class Fleet:
    """All on the host. `team.earlier` has a row for each planner, and a shared plan is the last of `team.policies`."""

    pool: Pool
    team: Team  # as of the epoch's start, but with the experience that plans are now drawn from
    stage: np.ndarray  # [agents]: the actions taken in this episode
    planned: np.ndarray  # [agents]: the epoch of the agent's policy, from 1
    latest: np.ndarray  # [agents]: the state in which it last acted
    ended: np.ndarray  # [agents]: its episode is over early
    renewed: int  # the last epoch in which continuing agents were to give up the draws that they keep
    reported: int  # steps
    chains: Population | None
    spares: np.ndarray  # NUTS draws for `team.experience` that no agent has had
    refits: int

    @classmethod
    @x64
    def start(cls, rules: Rules, experience: Experience) -> Self:
        agents, seen = int(rules.agents), rules.model.trimmed(experience)
        rows = (agents + rules.strategy.shared, rules.protocol.stages, experience.space.shape[0])
        memory = memory_shapes(rules, seen)
        kept = [] if memory is None else jax.tree.leaves((memory, _bare(seen)))
        require_memory(
            2.0 * np.prod(rows, dtype=float) + 2.0 * int(rules.planners) * sum(x.size * x.dtype.itemsize for x in kept),
            f"a team of {agents:,} agents",
            "use fewer agents, shorten the horizon, or declare a support",
        )
        team = replace(Team.start(rules, seen, agents), policies=rules.no_policies(rows[0]))
        if team.earlier:
            earlier = jax.tree.map(lambda x: np.repeat(x[None], int(rules.planners), 0), _bare(seen))
            team = replace(team, earlier=earlier)
        stage, planned, latest = np.zeros((3, agents), np.int64)
        spares = np.zeros((0, rules.model.dimension))
        return cls(Pool.of(experience), team, stage, planned, latest, np.zeros(agents, bool), 0, 0, None, spares, 0)

    def outline(self) -> Self:
        """The same, with a place for every part that a checkpoint may hold."""
        return replace(self, chains=chains_like(self.team.experience))

    @property
    def time(self) -> int:
        """In joint steps, each of as many reported steps as there are agents."""
        return int(self.reported) // len(self.stage)

    def act(self, rules: Rules, agents: np.ndarray, states: np.ndarray) -> np.ndarray:
        team, planned, stage = self.team, self.planned[agents], self.stage[agents]
        fresh, episodic = planned == 0, not rules.protocol.restarts
        if episodic:  # an agent that rests in a terminal state is sitting its episode out
            fresh |= stage == rules.protocol.stages
            fresh |= self.ended[agents] & ~self.pool.settled.space.terminal[states]
        if team.due or np.count_nonzero(fresh | (planned < team.epochs) if rules.growth else fresh):
            self._plan(rules, agents, fresh)
            stage = self.stage[agents]
        if episodic:
            self.stage[agents], self.latest[agents] = stage + 1, states
        return self.team.policies[agents, stage, states].astype(np.int64)

    def observe(self, rules: Rules, steps: tuple[np.ndarray, ...], reported: int) -> None:
        """Pool checked steps. `reported` also counts those that were spent in terminal states."""
        self.pool.add(*steps)
        self.reported += reported
        team, pairs, time = self.team, steps[:2], self.time
        grown = rules.growth and np.count_nonzero(self.pool.visits[pairs] >= team.limits[pairs])
        if grown or (
            rules.protocol.restarts and rules.protocol.is_over(time, time - int(team.time), int(team.last_length))
        ):
            self.team = replace(team, due=True)

    @x64
    def _plan(self, rules: Rules, agents: np.ndarray, fresh: np.ndarray) -> None:
        """Give a policy to those of these agents that need one. A failure leaves every policy as it was."""
        team, spares, shared = self.team, self.spares, rules.strategy.shared
        begins = team.due or (self.planned[agents[fresh]] == team.epochs).any()
        if begins or (fresh.any() and not (shared or rules.protocol.restarts)):
            experience = self.pool.settle()
            if begins or (experience.visits != team.experience.visits).any():
                team, spares = replace(team, experience=rules.model.trimmed(experience)), spares[:0]
        if begins:
            team = replace(team, time=np.int64(self.time), length=self.time - team.time)
            if rules.protocol.restarts and team.earlier and rules.protocol.forgets(team.time, team.length):
                self.renewed = team.epochs + 1
            team = team.next_epoch(rules)
        needy = fresh | ((self.planned[agents] < team.epochs) & (rules.growth is not None))
        agents, fresh = agents[needy], fresh[needy]
        if not shared:
            self._draw(rules, team, spares, agents, fresh | (self.planned[agents] < self.renewed), agents)
        else:
            if begins:
                anew = self.renewed == team.epochs if rules.protocol.restarts else fresh.any()
                self._draw(rules, team, spares, np.array([0]), np.array([anew]), np.array([-1]))
            team.policies[agents] = team.policies[-1]
        self.team, self.planned[agents] = team, team.epochs
        self.stage[agents[fresh]], self.ended[agents[fresh]] = 0, False

    def _draw(self, rules: Rules, team: Team, spares: Array, planners: Array, fresh: Array, rows: Array) -> None:
        """Plan for these planners, and keep their policies in these rows."""
        count, chains, refits = len(planners), self.chains, self.refits
        if not rules.model.latents:
            spares = np.zeros((count, 0))
        elif len(spares) < count:
            chains, spares, _ = refit(replace(rules, agents=count), replace(team, epochs=refits), chains)
            refits += 1
        kept = (team.memories, team.earlier)
        room = rules.width if team.earlier else max(rules.width, _LIVE_BATCH)

        def plan(batch: np.ndarray, size: int) -> Any:
            own = jax.tree.map(lambda x: x[planners[batch]], kept)
            columns = (planners[batch], fresh[batch], spares[batch], *own)
            return _plan_batch(rules, team.experience, team.epochs - 1, size, *columns)

        policies, solved, memories = rules.in_batches(plan, count, room, cores())
        replace(team, failed=not solved.all()).check()

        team.policies[rows] = policies
        latest = (memories, team.earlier and _bare(team.experience))
        for stored, new in zip(jax.tree.leaves(kept), jax.tree.leaves(latest), strict=True):
            stored[planners] = new
        self.chains, self.spares, self.refits = chains, spares[count:], refits


def chains_like(experience: Experience) -> Population:
    """The structure of a population, for restoring one."""
    blank: Any = 0
    return Population(Chains(blank, blank, blank), experience, blank, Metric(blank, blank), blank, blank)


def _bare(experience: Experience) -> Experience:
    """Just the statistics of fixed size."""
    return replace(experience, space=None, observations=None)  # type: ignore[arg-type]


@wide_jit
def _plan_batch(rules: Rules, experience: Experience, epoch: Array, count: Array, *columns: Any) -> Any:
    """Policies, whether each can be trusted, and memories, for the first `count` rows of the columns."""
    posterior = rules.model.given(experience)

    def plan(i: Array) -> tuple[Array, Array, Any]:
        agent, fresh, position, memory, earlier = jax.tree.map(lambda column: column[i], columns)
        earlier = earlier and replace(earlier, space=experience.space)
        view = replace(rules.view(posterior, position), earlier=earlier, memory=memory)
        return rules.plan_one(view, epoch, agent, fresh)

    def plan_block(rows: Array, made: Any) -> Any:
        return jax.tree.map(lambda old, new: put_block(old, rows, new), made, over(plan, rows))

    room, memories = len(columns[0]), columns[3]
    blank = (jnp.zeros_like(rules.no_policies(room)), np.ones(room, bool), memories)
    return for_blocks(count, rules.width, plan_block, blank)
