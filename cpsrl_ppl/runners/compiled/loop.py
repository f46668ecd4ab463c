"""The compiled loop. The team never sees the true MDP, which only supplies its steps and measures its regret."""

import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...runtime.arrays import Array, array_module, wide_jit
from ...runtime.parallel import block_width, for_blocks, put_block, vmap_unless_single
from ...runtime.streams import key_from, keys_at, uniforms_at
from ...spec.statistics import Statistics
from ...spec.steps import Steps
from ...team.batches import batch_plans
from ...team.clock import Clock
from ...team.config import TeamConfig
from ...team.planning import Briefing, Plans, Requests, plan_agents
from ...team.sharing.base import Channel, News
from .environment import BUNDLE, SimulatedEnv

_STARTS, _STEPS = range(2)  # blocks of the environment's key


class RegretTotals(NamedTuple):
    """Regret per agent and epochs so far, and the latest diversity."""

    regret: Array
    realised_regret: Array
    epochs: Array
    diversity: Array  # the chance that two agents' policies differ in a state, at their first stage


class State(NamedTuple):
    """Arrays with a row for each agent have a fixed *capacity*, so that teams of several sizes share compiled code."""

    statistics: Statistics
    clock: Clock
    plans: Plans
    earlier: Statistics | None  # the data at the last plan, if the strategy has memories
    states: Array  # [capacity]: where each agent is
    totals: RegretTotals
    records: Array  # [records, fields of RegretTotals]
    recorded: Array  # how many of those are filled in
    refused: Array  # [3]: the state, action and value of a reward that the prior rules out; a state of -1 if none
    channel: Channel | None = None  # of the sharing rule, unless all news arrives at once
    group_regrets: Array | None = None  # [groups]: the regret so far of all of each one's agents

    @property
    def known(self) -> Statistics:
        """The data on which a plan made now would rest."""
        return self.channel.known if self.channel else self.statistics


class JudgedPlans(NamedTuple):
    """An epoch's policies and their regrets, computed outside the loop, with a row for each agent."""

    policies: Array
    regrets: Array
    failed: Array  # some plan of the agent's batch could not be trusted


def requests_of(config: TeamConfig, state: State, clock: Clock, positions: Array) -> Requests:
    """A request for every agent, since in lockstep all plan in every epoch. `clock` is that of the new epoch."""
    fresh = clock.needs_fresh_draw(config.protocol.starts_episode(clock.time), clock.epoch - 1)
    shared_by_all = jax.tree.map(lambda x: x[None], (fresh, state.earlier))
    return Requests(array_module(positions).arange(len(positions)), positions, state.plans.memories, *shared_by_all)


@wide_jit
def plan_and_judge(
    config: TeamConfig, env: SimulatedEnv, statistics: Statistics, epoch: Array, requests: Requests, count: Array
) -> JudgedPlans:
    plans = batch_plans(config, statistics, epoch, requests, count)
    return JudgedPlans(
        plans.policies, _policy_regrets(config, env, plans.policies, requests.agents, count), plans.failed
    )


@wide_jit
def advance(
    config: TeamConfig,
    env: SimulatedEnv,
    words: Array,
    times: Array,
    state: State,
    positions: Array,
    ready: JudgedPlans | None,
    until: Array,
    epochs: Array,
) -> State:
    """Play up to step `until`, or until the team is due to replan after `epochs` new epochs.

    The totals are recorded at `times`. If plans are `ready`, the next epoch takes them in place of making its own.
    """
    key, last_epoch = key_from(words), state.clock.epoch + epochs

    def can_go_on(state: State) -> Array:
        clock = state.clock
        return (clock.time < until) & ~state.plans.failed & (~clock.due | (clock.epoch < last_epoch))

    replan = functools.partial(begin_epoch, config, env, key, times, positions=positions, ready=ready)
    step = functools.partial(take_step, config, env, key, times)

    def epoch(state: State) -> State:
        # This loop runs at most once. It stands in for `cond`, which would copy the whole state.
        state = lax.while_loop(lambda s: s.clock.due, replan, state)
        return lax.while_loop(lambda s: (s.clock.time < until) & ~s.clock.due, step, state)

    return lax.while_loop(can_go_on, epoch, state)


def begin_epoch(
    config: TeamConfig,
    env: SimulatedEnv,
    key: Array,
    times: Array,
    state: State,
    positions: Array,
    ready: JudgedPlans | None,
) -> State:
    briefing = Briefing.of(config, positions, state.clock.time, times.max())
    clock, planners = state.clock.begin_epoch(config, state.known.visits), config.planners
    if ready:
        plans, regrets = Plans(ready.policies, None, ready.failed.any()), ready.regrets
    elif clock.parts:
        plans, regrets = _plan_due_parts(config, state, clock, positions, briefing), jnp.zeros(len(positions))
    else:
        requests = requests_of(config, state, clock, positions)._replace(briefing=briefing)
        plans = plan_agents(config, state.known, clock.epoch, requests, planners, state.plans.policies)
        regrets = _policy_regrets(config, env, plans.policies, requests.agents, planners)
    totals = state.totals._replace(
        regret=state.totals.regret + regrets.sum() / planners,
        epochs=clock.epoch.astype(float),
        diversity=_diversity(config, plans.policies),
    )
    earlier = None if state.earlier is None else state.known
    by_group = _add_by_group(config, state.group_regrets, jnp.arange(len(regrets)), regrets)
    state = state._replace(clock=clock, plans=plans, earlier=earlier, totals=totals, group_regrets=by_group)
    return state if config.strategy.surveys else _placed(config, env, key, state)


def _step_width(state: State) -> int:
    return max(BUNDLE, block_width(state.statistics.visits.size, len(state.states)))


def _policy_regrets(config: TeamConfig, env: SimulatedEnv, policies: Array, agents: Array, count: Array) -> Array:
    """The exact regret of the first `count` policies, if they last an episode. Otherwise `take_step` sums it."""

    def regret(row: Array) -> Array:
        return env.regret_of(policies[row], config.groups_of(agents[row]))

    def judge(rows: Array, regrets: Array) -> Array:
        return put_block(regrets, rows, jnp.where(rows < count, vmap_unless_single(regret, rows), 0))

    nothing = jnp.zeros(len(policies))
    return for_blocks(count, config.width, judge, nothing) if config.plans_last_an_episode else nothing


def _placed(config: TeamConfig, env: SimulatedEnv, key: Array, state: State) -> State:
    """With the agents in their start states, if an episode starts now."""
    start_key = keys_at(key, _STARTS, state.clock.time)

    def place(agents: Array, states: Array) -> Array:
        uniforms = uniforms_at(start_key, 0, agents)
        return put_block(states, agents, env.start_states(uniforms, config.groups_of(agents)))

    starting = jnp.where(config.protocol.starts_episode(state.clock.time), config.agents, 0)
    return state._replace(states=for_blocks(starting, _step_width(state), place, state.states))


def _plan_due_parts(
    config: TeamConfig, state: State, clock: Clock, positions: Array, briefing: Briefing | None
) -> Plans:
    """New policies for just the agents whose own epoch has ended."""
    agents, old = jnp.arange(len(positions)), state.plans.policies
    parts = agents if state.channel and state.channel.is_private else config.groups_of(agents)
    due = (clock.epoch_of(parts) == clock.epoch) & (agents < config.agents)
    first = jnp.nonzero(due, size=len(agents))[0]
    requests = Requests(first, positions[first], None, np.ones(1, bool), None, briefing)
    plans = plan_agents(config, state.known, clock.epoch, requests, due.sum(), old)
    return plans._replace(policies=jnp.where(due[:, None, None], plans.policies[due.cumsum() - 1], old))


def _add_by_group(config: TeamConfig, totals: Array | None, agents: Array, regrets: Array) -> Array | None:
    return None if totals is None else totals.at[config.groups_of(agents)].add(regrets)


def _diversity(config: TeamConfig, policies: Array) -> Array:
    space, planners = config.model.space.member, config.planners

    def vote(agents: Array, votes: Array) -> Array:
        chosen = policies[agents, 0, :, None] == jnp.arange(votes.shape[1])
        return votes + (chosen & (agents < planners)[:, None, None]).sum(0)

    votes = for_blocks(planners, config.width, vote, jnp.zeros(space.shape))
    differing = (votes * (planners - votes)).sum(-1) / jnp.maximum(planners * (planners - 1), 1)
    return differing.sum() / jnp.maximum((~space.terminal).sum(), 1)


def take_step(config: TeamConfig, env: SimulatedEnv, key: Array, times: Array, state: State) -> State:
    surveys = config.strategy.surveys  # then an episode can start in the middle of an epoch
    state = _placed(config, env, key, state) if surveys else state
    time, protocol, policies = state.clock.time, config.protocol, state.plans.policies
    stage, step_key = time % protocol.stages, keys_at(key, _STEPS, time)

    def play(agents: Array, carried: tuple[Any, ...]) -> tuple[Any, ...]:
        statistics, clock, everyone, sums, refused, by_group, news = carried
        states, real = everyone[agents], agents < config.agents
        within = states if config.groups is None else states % policies.shape[-1]
        actions = policies[0 if config.strategy.shared else agents, stage, within].astype(int)
        idle = config.model.space.terminal[states]
        slots, after, rewards = env.step(step_key, agents, states, actions, idle)
        gaps = env.gaps[stage, states, actions] + env.bias[after] - env.bias[states]
        sums += jnp.where(real, jnp.stack([gaps, rewards]), 0).sum(-1)
        if not config.plans_last_an_episode:
            by_group = _add_by_group(config, by_group, agents, jnp.where(real, gaps, 0))
        steps, counted = Steps(states, actions, rewards, after, slots=slots), real & ~idle
        statistics = statistics.record(steps, counted)
        if env.domain:
            outside = counted & ~env.domain.admits(states, actions, rewards)
            refused = jnp.where(outside.any(), jnp.stack([states, actions, rewards])[:, outside.argmax()], refused)
        if news:
            news = jax.tree.map(lambda column, block: put_block(column, agents, block), news, News(steps, counted))
        else:
            clock = clock.after_visits(statistics.visits, states, actions, counted)
        return statistics, clock, put_block(everyone, agents, after), sums, refused, by_group, news

    channel, news = state.channel, News.empty(state.states.shape) if state.channel else None
    carried = (state.statistics, state.clock, state.states, jnp.zeros(2), state.refused, state.group_regrets, news)
    statistics, clock, states, sums, refused, by_group, news = for_blocks(
        config.agents, _step_width(state), play, carried
    )
    if channel and news:
        channel = channel.push(news, statistics, time)
        clock = clock.after_news(channel.known.visits)
    gaps, rewards = sums / config.agents
    totals = state.totals._replace(
        regret=state.totals.regret + (0 if config.plans_last_an_episode else gaps),
        realised_regret=state.totals.realised_regret + _mean_optimum(config, env) / protocol.stages - rewards,
    )
    return state._replace(
        statistics=statistics,
        clock=clock.at(time + 1).ending_if(not surveys and protocol.starts_episode(time + 1)),
        states=states,
        totals=totals,
        records=state.records.at[state.recorded].set(jnp.stack(totals)),
        recorded=state.recorded + (time + 1 == times[state.recorded]),
        refused=refused,
        channel=channel,
        group_regrets=by_group,
    )


def _mean_optimum(config: TeamConfig, env: SimulatedEnv) -> Array:
    if config.groups is None:
        return env.best
    return env.optimum(config.groups).mean(where=jnp.arange(len(config.groups)) < config.agents)
