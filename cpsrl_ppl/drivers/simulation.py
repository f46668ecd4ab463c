"""The compiled driver: a team plays in a true MDP, and its regret is accounted outside it."""

import functools
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.checks import ConvergenceError
from ..core.experience import Experience
from ..core.runtime import Array, block_width, for_blocks, joined, on_cpu, over, put_block
from ..inference.health import Health
from ..inference.population import Population
from ..planning import finite
from ..planning.planner import UNCONVERGED
from ..team.logic import LEAST_SHARE, Rules, Team, capacity_for, refit
from .truth import Truth

MOST_RECORDS = 1000
_BATCH = 2048  # the most agents that plan in one call outside the team loop


class Tally(NamedTuple):
    """Totals so far, for each agent, and the latest diversity."""

    regret: Array
    realised_regret: Array
    epochs: Array
    diversity: Array  # the chance that two agents' policies differ in a state, at their first stage


class State(NamedTuple):
    team: Team
    states: Array  # [capacity]
    tally: Tally
    records: Array  # [MOST_RECORDS, fields of Tally]
    recorded: Array


class Plans(NamedTuple):
    """An epoch's plans, made outside the team loop, with a row for each agent."""

    policies: Array
    forgone: Array  # each policy's regret
    failed: Array


@dataclass
class Simulation:
    """One team in one true MDP. Where it pauses changes nothing, since keys derive from the epoch and the step."""

    rules: Rules
    truth: Truth
    key: Array
    times: np.ndarray  # the steps at which to record, at most MOST_RECORDS
    state: State
    divisible: bool  # its agents plan outside the team loop, where several cores can share them
    chains: Population | None = None
    positions: np.ndarray | None = None  # the NUTS draws of this epoch, of which agent i has row i
    health: list[tuple[int, Health]] = field(default_factory=list)  # the step and outcome of each refit

    @classmethod
    def start(cls, rules: Rules, truth: Truth, key: Array, times: np.ndarray, most: int) -> "Simulation":
        """Teams of up to `most` agents share its compiled code."""
        if not truth.solved:
            raise ConvergenceError(f"the true MDP was not finite or {UNCONVERGED}")
        nothing = rules.model.trimmed(Experience.empty(rules.model.space), most * int(times[-1]))
        team = Team.start(rules, nothing, capacity := capacity_for(most))
        tally = Tally(*np.zeros(4))
        state = State(team, np.zeros(capacity, np.int64), tally, np.zeros((MOST_RECORDS, len(tally))), np.int64(0))
        is_large = replace(rules, agents=most).planners * rules.cost >= 4 * LEAST_SHARE
        return cls(rules, truth, key, times, state, is_large and on_cpu() and team.memories is None)

    @property
    def time(self) -> int:
        return int(self.state.team.time)

    @property
    def records(self) -> Tally:
        return Tally(*np.array(self.state.records)[: len(self.times)].T)

    def advance(self, until: int, cores: int = 1) -> None:
        """Play towards step `until`, for a fraction of a second or for one epoch if that takes longer.

        The number of `cores` that it may use changes no result.
        """
        rules, team = self.rules, self.state.team
        agents, model = int(rules.agents), rules.model
        positions = np.zeros((len(team.policies), model.dimension))
        epochs = max(1, 2**24 // (int(rules.planners) * rules.cost))
        if model.latents or self.divisible:
            epochs = int(team.due)
        if model.latents and team.due:
            self.chains, self.positions, health = refit(rules, team, self.chains)
            self.health.append((self.time, health))
            positions = np.resize(self.positions, positions.shape)
        plans = self._plans(positions, cores) if self.divisible else None
        until = min(until, self.time + max(1, 2**22 // max(agents, 16)))
        times = np.pad(self.times, (0, MOST_RECORDS - len(self.times)))
        self.state = _advance(rules, self.truth, self.key, times, self.state, positions, plans, until, epochs)
        self.state.team.check()

    def _plans(self, positions: np.ndarray, cores: int) -> Plans:
        rules, team = self.rules, self.state.team
        capacity = len(team.policies)
        if not team.due:
            return Plans(team.policies, np.zeros(capacity), np.zeros(capacity, bool))
        room = min(capacity, _BATCH)
        blank = replace(team, policies=rules.no_policies(room))

        def plan(agents: np.ndarray, count: int) -> Plans:
            return _plan_batch(rules, self.truth, blank, positions[agents], agents[0], count)

        made = rules.in_batches(plan, int(rules.planners), room, cores)
        return joined([made, Plans(*(np.zeros_like(x, shape=(capacity - len(x), *x.shape[1:])) for x in made))])


@jax.jit
def _plan_batch(rules: Rules, truth: Truth, team: Team, positions: Array, first: Array, count: Array) -> Plans:
    team = team.replan(rules, positions, first, count)
    return Plans(team.policies, _forgone(rules, truth, team.policies, count), jnp.full(len(positions), team.failed))


@jax.jit
def _advance(
    rules: Rules,
    truth: Truth,
    key: Array,
    times: Array,
    state: State,
    positions: Array,
    plans: Plans | None,
    until: Array,
    epochs: Array,
) -> State:
    """The team loop, for both protocols, up to step `until` or until it has replanned `epochs` times."""
    last_epoch = state.team.epochs + epochs

    def can_go_on(state: State) -> Array:
        team = state.team
        return (team.time < until) & ~team.failed & (~team.due | (team.epochs < last_epoch))

    def epoch(state: State) -> State:
        # A loop of at most one turn, because `cond` would copy the whole state.
        state = lax.while_loop(lambda s: s.team.due, lambda s: _replan(rules, truth, key, s, positions, plans), state)
        step = functools.partial(_step, rules, truth, key, times)
        return lax.while_loop(lambda s: (s.team.time < until) & ~s.team.due, step, state)

    return lax.while_loop(can_go_on, epoch, state)


def _values_policies(rules: Rules) -> bool:
    """A policy that lasts a whole episode has an exact value. Otherwise regret is summed from the visited gaps."""
    return rules.growth is None


def _step_width(state: State) -> int:
    return max(16, block_width(state.team.limits.size, len(state.states)))


def _forgone(rules: Rules, truth: Truth, policies: Array, count: Array) -> Array:
    """The regret of the first `count` policies, and zero for the others."""

    def regret(agent: Array) -> Array:
        return jnp.maximum(truth.best - truth.mdp.initial @ finite.evaluate(truth.world, policies[agent]), 0)

    def judge(agents: Array, regrets: Array) -> Array:
        return put_block(regrets, agents, jnp.where(agents < count, over(regret, agents), 0))

    nothing = jnp.zeros(len(policies))
    return for_blocks(count, rules.width, judge, nothing) if _values_policies(rules) else nothing


def _replan(rules: Rules, truth: Truth, key: Array, state: State, positions: Array, plans: Plans | None) -> State:
    if plans:
        team, forgone = (
            replace(state.team.next_epoch(rules), policies=plans.policies, failed=plans.failed.any()),
            plans.forgone,
        )
    else:
        team = state.team.replan(rules, positions, 0, rules.planners)
        forgone = _forgone(rules, truth, team.policies, rules.planners)
    fresh = rules.protocol.is_fresh(team.time)
    start_key = jax.random.fold_in(jax.random.fold_in(key, 0), team.time)

    def place(agents: Array, states: Array) -> Array:
        uniforms = jax.random.uniform(jax.random.fold_in(start_key, agents[0]), agents.shape)
        return put_block(states, agents, truth.start_states(uniforms))

    def vote(agents: Array, votes: Array) -> Array:
        chosen = team.policies[agents, 0, :, None] == jnp.arange(votes.shape[1])
        return votes + (chosen & (agents < rules.planners)[:, None, None]).sum(0)

    votes = for_blocks(rules.planners, rules.width, vote, jnp.zeros(truth.mdp.space.shape))
    differing = (votes * (rules.planners - votes)).sum(-1) / jnp.maximum(rules.planners * (rules.planners - 1), 1)
    tally = state.tally._replace(
        regret=state.tally.regret + forgone.sum() / rules.planners,
        epochs=team.epochs.astype(float),
        diversity=differing.sum() / jnp.maximum((~rules.model.space.terminal).sum(), 1),
    )
    states = for_blocks(jnp.where(fresh, rules.agents, 0), _step_width(state), place, state.states)
    return state._replace(team=team, states=states, tally=tally)


def _step(rules: Rules, truth: Truth, key: Array, times: Array, state: State) -> State:
    time = state.team.time
    stage, step_key = time % rules.protocol.stages, jax.random.fold_in(jax.random.fold_in(key, 1), time)

    def play(agents: Array, carried: tuple[Team, Array, Array]) -> tuple[Team, Array, Array]:
        team, everyone, totals = carried
        states, real = everyone[agents], agents < rules.agents
        actions, ended = team.act(rules, agents, states, stage), rules.model.space.terminal[states]
        slots, after, rewards = truth.step(jax.random.fold_in(step_key, agents[0]), states, actions, ended)
        gaps = truth.gaps[stage, states, actions] + truth.bias[after] - truth.bias[states]
        totals += jnp.where(real, jnp.stack([gaps, rewards]), 0).sum(-1)
        team = team.observe(rules, states, actions, slots, rewards, real & ~ended)
        return team, put_block(everyone, agents, after), totals

    team, states, totals = for_blocks(rules.agents, _step_width(state), play, (state.team, state.states, jnp.zeros(2)))
    gaps, rewards = totals / rules.agents
    tally = state.tally._replace(
        regret=state.tally.regret + (0 if _values_policies(rules) else gaps),
        realised_regret=state.tally.realised_regret + truth.best / rules.protocol.stages - rewards,
    )
    records = state.records.at[state.recorded].set(jnp.stack(tally))
    return State(team.tick(rules), states, tally, records, state.recorded + (time + 1 == times[state.recorded]))
