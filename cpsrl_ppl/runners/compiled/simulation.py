"""One simulated run, which the host takes through the compiled loop in stretches."""

import functools
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import jax
import numpy as np

from ...planning.planner import UNCONVERGED
from ...runtime.arrays import Array, joined, on_cpu
from ...runtime.checks import ConvergenceError
from ...runtime.parallel import block_width
from ...runtime.streams import Stream
from ...sampling import sampler_for
from ...sampling.base import Health
from ...sampling.mixing import r_hat_of_sites
from ...spec.statistics import Statistics
from ...team.batches import LEAST_SHARE, plan_cost, plan_in_batches
from ...team.clock import Clock
from ...team.config import TeamConfig
from ...team.membership import dealt, draws_needed
from ...team.planning import Plans, Requests, draw_positions, require_solved
from ...team.sharing.base import Outset, Sharing
from . import loop
from .environment import SimulatedEnv
from .loop import JudgedPlans, RegretTotals, State

MOST_RECORDS = 1000
_AUDIT = 32, 32  # the chains and draws behind a run's R-hat
_BATCH = 2048  # the most agents that plan in one call outside the loop


@dataclass
class Simulation:
    """One team in one true MDP. Where it pauses changes nothing, since keys derive from the epoch and the step."""

    config: TeamConfig
    env: SimulatedEnv
    seed: int
    replication: int
    times: np.ndarray  # the steps at which to record, at most MOST_RECORDS
    state: State
    plan_on_threads: bool  # its agents plan outside the loop, where several cores can share them
    sampler_state: Any = None
    positions: np.ndarray | None = (
        None  # the sampler's draws for this epoch, of which agent i has row i unless in groups
    )
    health: list[tuple[int, Health]] = field(default_factory=list)  # the step and outcome of each refit

    @classmethod
    def start(
        cls, config: TeamConfig, env: SimulatedEnv, seed: int, replication: int, times: np.ndarray, sweep: "Sweep"
    ) -> Self:
        if not env.solved:
            raise ConvergenceError(f"the true MDP was not finite or {UNCONVERGED}")
        capacity = _capacity(config, sweep.max_agents)
        planners = config.width if config.strategy.shared else capacity
        memories = jax.tree.map(lambda x: np.zeros((planners, *x.shape), x.dtype), sweep.memory)
        space, groups, agents = config.model.space, config.groups, int(config.agents)
        groups = np.zeros(sweep.max_agents, np.int64) if groups is None else np.asarray(groups)
        peers = np.bincount(groups[:agents], minlength=space.group_count)[groups]
        channel = sweep.sharing.open(Outset(sweep.statistics, peers, space.member_shape[0], int(times[-1])))
        state = State(
            statistics=sweep.statistics,
            clock=Clock.start(config, agents if channel and channel.is_private else None),
            plans=Plans(config.no_policies(planners), memories, np.False_),
            earlier=None if memories is None else sweep.statistics,
            states=np.zeros(capacity, np.int64),
            totals=RegretTotals(*np.zeros(4)),
            records=np.zeros((MOST_RECORDS, 4)),
            recorded=np.int64(0),
            refused=-np.ones(3),
            channel=channel,
            group_regrets=None if config.groups is None else np.zeros(space.group_count),
        )
        # Leaving the loop costs every run of the sweep a millisecond of Python in each epoch. That is worth it only
        # if sharing the largest team's plans among cores saves more than all of those together.
        work = replace(config, agents=sweep.max_agents).planners * plan_cost(config)
        is_plain = memories is None and not state.clock.parts and not config.strategy.surveys
        on_threads = work >= 4 * LEAST_SHARE * sweep.runs and on_cpu() and is_plain
        return cls(config, env, seed, replication, times, state, on_threads, sweep.sampler_state)

    @property
    def time(self) -> int:
        return int(self.state.clock.time)

    @property
    def records(self) -> RegretTotals:
        return RegretTotals(*np.array(self.state.records)[: len(self.times)].T)

    @property
    def has_failed(self) -> bool:
        """Whether `advance` would have raised an error on reaching this state."""
        return bool(self.state.plans.failed or self.state.refused[0] >= 0)

    def advance(self, until: int, cores: int = 1) -> None:
        """Play towards step `until`, for a fraction of a second or for one epoch if that takes longer.

        The number of `cores` that it may use changes no result.
        """
        config, state = self.config, self.state
        positions = np.zeros((len(state.plans.policies), config.model.dimension))
        epochs = max(1, 2**24 // (int(config.planners) * plan_cost(config)))
        if (refits := sampler_for(config.model).has_state) or self.plan_on_threads:
            epochs = int(state.clock.due)  # the host has work to do before every plan
        if refits and epochs:
            positions = np.resize(self._refit(), positions.shape)
        ready = self._plan_on_threads(positions, cores) if self.plan_on_threads else None
        until = min(until, self.time + max(1, 2**22 // max(int(config.agents), 16)))
        times = self.padded_times
        self.state = state = loop.advance(config, self.env, self.words, times, state, positions, ready, until, epochs)
        if self.env.domain and state.refused[0] >= 0:
            s, a, reward = np.asarray(state.refused)[:, None]
            self.env.domain.check(config.model.space, s.astype(int), a.astype(int), reward, "env paid")
        require_solved(state.plans.failed, state.clock.epoch)

    def lowered(self) -> Any:
        """The loop, ready to compile, for which `env` need hold only shapes. None if plans are made outside it."""
        if self.plan_on_threads:
            return None
        positions = np.zeros((len(self.state.plans.policies), self.config.model.dimension))
        fixed = self.config, self.env, self.words, self.padded_times
        return loop.advance.lower(*fixed, self.state, positions, None, 0, 0)

    def measure_r_hat(self) -> None:
        """Run further chains from the last refit, and put their R-hat into its record."""
        model, rng = self.config.model, Stream.TRACE.generator(self.seed, self.replication)
        if model.latents and self.health:
            (step, health), trace = self.health[-1], sampler_for(model).trace(model, self.sampler_state, *_AUDIT, rng)
            self.health[-1] = step, health._replace(r_hat=r_hat_of_sites(model.latents, trace.positions))

    @functools.cached_property
    def words(self) -> Array:
        """Of the environment's key."""
        return Stream.ENVIRONMENT.words(self.seed, self.replication)

    @functools.cached_property
    def padded_times(self) -> np.ndarray:
        return np.pad(self.times, (0, MOST_RECORDS - len(self.times)))

    def _refit(self) -> np.ndarray:
        """A position for each agent."""
        statistics, count = jax.tree.map(np.array, self.state.known), int(self.config.planners)
        groups = None if self.config.groups is None else np.asarray(self.config.groups)[:count]
        count = count if groups is None else draws_needed(groups)
        rng = Stream.REFIT.generator(self.seed, self.replication, int(self.state.clock.epoch))
        self.sampler_state, self.positions, health = draw_positions(
            self.config.model, self.sampler_state, statistics, count, rng, self.time
        )
        assert health is not None
        self.health.append((self.time, health))
        return self.positions if groups is None or self.config.strategy.surveys else dealt(self.positions, groups)

    def _plan_on_threads(self, positions: np.ndarray, cores: int) -> JudgedPlans:
        config, state = self.config, self.state
        capacity, epoch = len(positions), int(state.clock.epoch) + 1
        if not state.clock.due:  # the loop will not read them
            return JudgedPlans(state.plans.policies, np.zeros(capacity), np.zeros(capacity, bool))

        def plan(agents: np.ndarray, count: int) -> JudgedPlans:
            requests = Requests(agents, positions[agents], None, np.ones(1, bool), None)
            return loop.plan_and_judge(config, self.env, state.known, epoch, requests, count)

        made = plan_in_batches(config, plan, int(config.planners), min(capacity, _BATCH), cores)
        return joined([made, JudgedPlans(*(np.zeros_like(x, shape=(capacity - len(x), *x.shape[1:])) for x in made))])


class Sweep(NamedTuple):
    """What a run must know of the others that share its compiled code."""

    runs: int
    max_agents: int
    memory: Any  # the shapes of what one agent remembers
    statistics: Statistics  # at the start, with room for the raw rewards of the longest run
    sampler_state: Any  # at the start
    sharing: Sharing


def _capacity(config: TeamConfig, agents: int) -> int:
    """Rows for whole blocks of this many agents, rounded up so that nearby team sizes share compiled code.

    Unused rows are copied along with the rest, so the rounding is finer where policies are large.
    """
    least = 128 if config.no_policies(1).nbytes <= 2**12 else 16
    unit = max(least, block_width(1, agents), 1 << max(agents.bit_length() - 3, 0))
    return -(-agents // unit) * unit
