"""The one planning step. The compiled runner, the live runner and `calibrate` all call `plan_agents`.

An agent's randomness is a function of the team's key, the epoch and the agent's number. So its plan is the same
whoever else plans with it, and on however many cores.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..beliefs.base import TransitionBelief
from ..inference.model import ConditionalPosterior, Model
from ..planning.planner import UNCONVERGED
from ..planning.world import World
from ..ppl.isolation import isolated
from ..ppl.program import Program
from ..runtime.arrays import Array, array_module
from ..runtime.checks import ConvergenceError
from ..runtime.parallel import for_blocks, put_block, vmap_unless_single
from ..runtime.streams import keys_at
from ..sampling import sampler_for
from ..sampling.base import Health
from ..spec.statistics import Statistics
from .config import Signed, TeamConfig
from .strategies import NAMED
from .strategies.base import Circumstances, Strategy, View

_SURVEYED = 32  # draws of the sampled sites, over which a survey averages


class Briefing(NamedTuple):
    """What a strategy that surveys needs besides the data. It is the same for all the requests."""

    positions: Array
    peers: Array  # [groups]: the number of agents in each
    time: Array
    steps: Array  # of the whole run, or 0 if that is not known

    @classmethod
    def of(cls, config: TeamConfig, positions: Array, time: Array, steps: Array = 0) -> Self | None:
        """From independent `positions`. It is None for a strategy that does not survey."""
        if not config.strategy.surveys:
            return None
        xp, count = array_module(positions), _SURVEYED if config.model.dimension else 1
        return cls(positions[np.arange(count) % len(positions)], config.peers, xp.int64(time), xp.int64(steps))


class Requests(NamedTuple):
    """Agents that need a plan, with a row for each. In `fresh` and `earlier`, one row may stand for all."""

    agents: Array
    positions: Array  # its draw of the sites that are not exact
    memories: Any  # what it remembered at its last plan; None for a strategy that keeps nothing
    fresh: Array  # it discards that memory and starts anew
    earlier: Statistics | None  # the data at that plan, if there are memories
    briefing: Briefing | None = None


class Plans(NamedTuple):
    policies: Any  # [agents, stages, S]
    memories: Any
    failed: Array  # some plan cannot be trusted


def plan_agents(
    config: TeamConfig,
    statistics: Statistics,
    epoch: Array,
    requests: Requests,
    count: Array,
    policies: Any,
    solve: Callable[[World], tuple[Any, Array]] | None = None,
) -> Plans:
    """In compiled code, plan for the first `count` requests, and write the results into those rows of `policies`.

    The rows must fill whole blocks of `config.width`. `solve` turns a world into what is kept of it and whether that
    can be trusted. By default that is the protocol's policy. The `statistics` may have a first axis, by agent.
    """
    common = config.model.given(statistics) if statistics.visits.ndim == 2 else None
    briefing, requests = requests.briefing, requests._replace(briefing=None)
    epoch_key = keys_at(config.key, 0, epoch - 1)
    outlook = _survey(config, common, 0, briefing, epoch_key) if common and config.groups is None else None

    def best_policy(world: World) -> tuple[Array, Array]:
        policy, solved = config.protocol.solve(world)
        return policy % config.model.space.shape[1], solved

    def plan_block(rows: Array, plans: Plans) -> Plans:
        def plan(row: Array) -> tuple[Any, Array, Any]:
            def own(column: Array) -> Array:
                return column[0] if len(column) == 1 else column[row]

            agent, position, memory, fresh, earlier, _ = jax.tree.map(own, requests._replace(memories=plans.memories))
            posterior = common or config.model.given(jax.tree.map(lambda table: table[agent], statistics))
            seen = _survey(config, posterior, agent, briefing, epoch_key) if outlook is None else outlook
            view = replace(_view(config, posterior, agent, position), memory=memory, earlier=earlier, outlook=seen)
            return _plan_one(config, view, keys_at(epoch_key, 0, agent), fresh, solve or best_policy)

        policies, solved, memories = vmap_unless_single(plan, rows)
        policies, memories = jax.tree.map(
            lambda old, new: put_block(old, rows, new), (plans.policies, plans.memories), (policies, memories)
        )
        return Plans(policies, memories, plans.failed | (~solved & (rows < count)).any())

    return for_blocks(count, config.width, plan_block, Plans(policies, requests.memories, np.False_))


def _view(config: TeamConfig, posterior: ConditionalPosterior, agent: Array, position: Array) -> View:
    own = posterior if config.groups is None else posterior.of_group(config.groups_of(agent), position)
    return replace(View.of(own, position, config.protocol.is_continuing), place=config.place_of(agent))


def _survey(
    config: TeamConfig, posterior: ConditionalPosterior, agent: Array, briefing: Briefing | None, key: Array
) -> Any:
    if briefing is None:
        return None

    def views(function: Callable[[View], Any]) -> Any:
        def at(row: Array) -> Any:
            return function(_view(config, posterior, agent, briefing.positions[row]))

        return vmap_unless_single(at, np.arange(len(briefing.positions)))

    horizon = None if config.protocol.is_continuing else config.protocol.stages
    peers, key = briefing.peers[config.groups_of(agent)], keys_at(key, 1, 0)
    return config.strategy.survey(views, Circumstances(peers, briefing.time, briefing.steps, key, horizon))


def _plan_one(config: TeamConfig, view: View, key: Array, fresh: Array, solve: Any) -> tuple[Any, Array, Any]:
    strategy = config.strategy
    if view.memory is not None:
        key, memory_key = jax.random.split(key)
        blank, kept = replace(view, memory=None), view
        memory = lax.cond(
            fresh, lambda: strategy.remember(blank, memory_key), lambda: strategy.remember(kept, memory_key)
        )
        view = replace(view, memory=memory)

    def plan_in(transitions: TransitionBelief) -> tuple[Any, Array]:
        return solve(strategy.world(replace(view, transitions=transitions), key))

    result, solved = view.transitions.with_short_rows(plan_in) if config.short_rows else plan_in(view.transitions)
    return result, solved, view.memory


def require_solved(failed: Array, epoch: Array) -> None:
    """On the host, turn the flag of `Plans` into an error."""
    if failed:
        raise ConvergenceError(f"in epoch {epoch}, a sampled MDP was not finite or {UNCONVERGED}")


def draw_positions(
    model: Model, state: Any, statistics: Statistics, count: int, rng: np.random.Generator, time: int
) -> tuple[Any, np.ndarray, Health | None]:
    """On the host, bring the sampler up to the data. Gives its new state, `count` or more positions, and its health."""
    sampler = sampler_for(model)
    state = sampler.init(model, statistics, rng) if state is None else state
    try:
        refit = sampler.update(model, state, statistics, count, rng)
    except ConvergenceError as error:
        raise ConvergenceError(f"at step {time}, {error}") from None
    return refit.state, rng.permutation(refit.positions), refit.health


def memory_shapes(config: TeamConfig) -> Any:
    """The shapes of what one agent remembers, or None."""
    if type(config.strategy).remember is Strategy.remember:  # a short cut, which saves tracing the model
        return None
    return jax.eval_shape(_first_memory, config, config.model.no_statistics())


def with_signature(config: TeamConfig) -> TeamConfig:
    """Sign a user's strategy with a hash of its trace, which covers its fields and the variables that it reads."""
    if type(strategy := config.strategy) in NAMED.values():
        return config

    def behaviour(config: TeamConfig, statistics: Statistics) -> Any:
        memory = _first_memory(config, statistics)
        briefing = Briefing.of(config, jnp.zeros((1, config.model.dimension)), 0)
        outlook = _survey(config, config.model.given(statistics), 0, briefing, config.key)
        view = replace(_first_view(config, statistics), memory=memory, earlier=statistics, outlook=outlook)
        return config.strategy.world(view, config.key), config.strategy.remember(view, config.key)

    with isolated():
        digest = Program.of(behaviour, config, config.model.no_statistics()).digest
    signature: tuple[Any, ...] = digest, strategy.shared, strategy.growth, strategy.supports_sparse_rows
    if strategy.surveys:
        signature += (Program.of(lambda time: strategy.earliest_replan(time, config.protocol), np.int64(0)).digest,)
    return replace(config, signed=Signed(strategy, signature))


def require_unchanged(config: TeamConfig) -> None:
    """Call this before a signed strategy is traced again, or an edit would be compiled under the old signature."""
    if with_signature(config).signed != config.signed:
        raise ValueError(
            f"a variable that strategy {config.strategy.label!r} reads has changed since this team was made: "
            "put it back, or make a new team"
        )


def _first_view(config: TeamConfig, statistics: Statistics) -> View:
    return _view(config, config.model.given(statistics), 0, jnp.zeros(config.model.dimension))


def _first_memory(config: TeamConfig, statistics: Statistics) -> Any:
    return config.strategy.remember(_first_view(config, statistics), config.key)
