"""The compiled loop of a simulation: a team plays in a true MDP, and its regret is accounted outside it."""

import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..core.parallel import block_width, for_blocks, over, put_block
from ..core.runtime import Array, wide_jit
from ..planning import finite
from ..team.logic import Team
from ..team.rules import Rules
from .truth import Truth

_GROUP = 16  # agents whose steps come from one key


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
    records: Array  # [records, fields of Tally]
    recorded: Array


class Plans(NamedTuple):
    """An epoch's plans, made outside the team loop, with a row for each agent."""

    policies: Array
    forgone: Array  # each policy's regret
    failed: Array  # some plan of the agent's batch could not be trusted


@wide_jit
def plan_batch(rules: Rules, truth: Truth, team: Team, positions: Array, first: Array, count: Array) -> Plans:
    team = team.replan(rules, positions, first, count)
    return Plans(team.policies, _forgone(rules, truth, team.policies, count), jnp.full(len(positions), team.failed))


@wide_jit
def advance(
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
    return max(_GROUP, block_width(state.team.limits.size, len(state.states)))


def _by_groups(draw: Callable[..., Any], key: Array, agents: Array, *columns: Array) -> Any:
    """`draw(key, *columns)` for a block of agents, with keys that do not depend on how wide blocks are."""

    def group(i: Array) -> Any:
        members, *own = (column.reshape(-1, _GROUP)[i] for column in (agents, *columns))
        return draw(jax.random.fold_in(key, members[0]), *own)

    return jax.tree.map(jnp.ravel, over(group, np.arange(len(agents) // _GROUP)))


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
        team = replace(state.team.next_epoch(rules), policies=plans.policies, failed=plans.failed.any())
        forgone = plans.forgone
    else:
        team = state.team.replan(rules, positions, 0, rules.planners)
        forgone = _forgone(rules, truth, team.policies, rules.planners)
    fresh = rules.protocol.is_fresh(team.time)
    start_key = jax.random.fold_in(jax.random.fold_in(key, 0), team.time)

    def place(agents: Array, states: Array) -> Array:
        uniforms = _by_groups(lambda key: jax.random.uniform(key, (_GROUP,)), start_key, agents)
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
        slots, after, rewards = _by_groups(truth.step, step_key, agents, states, actions, ended)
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
