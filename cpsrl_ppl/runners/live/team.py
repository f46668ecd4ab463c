"""A team whose agents keep their own pace: where each one is, and when it needs a new plan.

An epoch ends when the clock says so, or when an agent that has planned in it starts another episode. So no agent
plans twice in one epoch, and each gets the draw that the compiled runner would give it. An agent plans only when it
asks for an action, so nobody waits for one that is slow or gone.
"""

from dataclasses import replace
from typing import Any

import jax
import numpy as np

from ...runtime.arrays import Array, to_host, with_float64
from ...runtime.limits import cores, require_memory
from ...runtime.streams import Stream
from ...spec.experience import Experience
from ...spec.statistics import Statistics
from ...spec.steps import Steps
from ...team.batches import plan_batch, plan_in_batches
from ...team.clock import Clock
from ...team.config import TeamConfig
from ...team.membership import dealt, draws_needed
from ...team.planning import Briefing, Plans, Requests, draw_positions, memory_shapes, require_solved, require_unchanged
from ...team.strategies import NAMED
from .buffer import FadingBuffer, StepBuffer
from .offered import Offered

_BATCH = 32  # agents that plan in one call of compiled code; a strategy with memory uses `config.width`
_GROUPS_BATCH = 2**14  # the same for many agents in groups, since each call also reads every group's data
_RENEWALS = 8  # in a half-life, at which a continuing team replans


class LiveTeam:
    """All of its state is on the host, in NumPy arrays."""

    @with_float64
    def __init__(self, config: TeamConfig, experience: Experience, seed: int, half_life: float | None = None) -> None:
        agents, planners, model = int(config.agents), int(config.planners), config.model
        self.config, self.seed, self.half_life = jax.device_put(config), seed, half_life
        self.buffer = self.new_buffer(experience)
        self.clock, self.reported = Clock.start(config), 0  # steps, idle ones included
        self.planned_on = model.trimmed(self.buffer.settled)  # the data from which plans are now drawn
        self.sampler_state, self.refits = None, 0
        self.offered = Offered(np.asarray(model.space.allowed))
        self.floored = 0  # calls of `with_floor`
        self.unused_draws = np.zeros((0, model.dimension))  # positions for those data that no agent has had yet

        memory = memory_shapes(config)
        kept = (None, None) if memory is None else (memory, _without_raw_rewards(self.planned_on))
        kept_bytes = planners * sum(x.size * x.dtype.itemsize for x in jax.tree.leaves(kept))
        require_memory(
            2.0 * (agents * (config.protocol.stages * model.space.member_shape[0] + 32) + kept_bytes),
            f"a team of {agents:,} agents",
            "use fewer agents, shorten the horizon, or declare a support",
        )
        # For each planner: what it remembers, and the data at its last plan.
        self.memories, self.earlier = jax.tree.map(lambda x: np.zeros((planners, *x.shape), x.dtype), kept)
        # For each agent. If one plans for all, a further, last row holds the latest policy for the others to copy.
        self.policies = config.no_policies(agents + config.strategy.shared)
        self.groups = np.zeros(agents, np.int64) if config.groups is None else config.groups
        self.planned = np.zeros(agents, np.int64)  # the epoch of its policy; 0 before its first
        self.stage = np.zeros(agents, np.int64)  # the actions that it has taken in this episode
        self.last_state = np.zeros(agents, np.int64)  # the state in which it last acted
        self.ended = np.zeros(agents, bool)  # its episode is over early

        self.given_config, self._compiled = config, set[Any]()  # the batch sizes and data shapes planned for so far
        if type(config.strategy) not in NAMED.values():  # compile a user's now, before its variables can change
            draws, everyone = np.zeros((planners, model.dimension)), np.arange(planners)
            briefing = Briefing.of(self.config, draws, self.clock.time)
            self._plans(self.planned_on, draws, self.clock.epoch + 1, everyone, np.ones(planners, bool), briefing)

    def new_buffer(self, experience: Experience) -> StepBuffer:
        kept = experience if self.config.model.keeps_raw_rewards else experience.without_raw_rewards()
        return StepBuffer(kept) if self.half_life is None else FadingBuffer(kept, self.half_life, self.seed)

    def renewals(self, reported: int) -> int:
        """How often forgetting has ended an epoch by then. Counts that fade stop doubling, so nothing else would."""
        return (
            int(reported * _RENEWALS / self.half_life)
            if self.half_life and not self.config.plans_last_an_episode
            else 0
        )

    def act(self, agents: np.ndarray, states: np.ndarray, masks: np.ndarray | None = None) -> np.ndarray:
        """The states are those within each agent's group. `masks` has the actions that each may take this time."""
        if masks is not None or self.offered.ever is not None:
            is_news = self.offered.add(self._stacked(agents, states), masks)
            self.clock = self.clock.ending_if(is_news and not self.config.plans_last_an_episode)
        starts = self._starts_episode(agents, states)
        if self.clock.due or np.count_nonzero(self._needs_plan(self.clock, agents, starts)):
            self._plan(agents, starts)
        if np.count_nonzero(starts):
            self.stage[agents[starts]], self.ended[agents[starts]] = 0, False
        stage = self.stage[agents]
        actions = self.policies[agents, stage, states].astype(np.int64)
        if masks is not None:
            for i in np.flatnonzero(~masks[np.arange(len(agents)), actions]):
                actions[i] = self._within_mask(agents[i], states[i], actions[i], masks[i])
        if not self.config.protocol.is_continuing:
            self.stage[agents], self.last_state[agents] = stage + 1, states
        return actions

    def _stacked(self, agents: Array, states: Array) -> Array:
        """These agents' states, numbered among those of all groups."""
        return self.groups[agents] * self.policies.shape[-1] + states

    @with_float64
    def _within_mask(self, agent: int, state: int, planned: int, mask: np.ndarray) -> Array:
        """The action to take in place of one that the mask rules out."""
        row = self._stacked(agent, state)
        if not self.offered.allowed[row, planned] and not self.planned_on.visits[row].any():
            # The plan knew nothing of this state, so any choice is as good as its own.
            return Stream.MASKS.generator(self.seed, self.reported, agent).choice(np.flatnonzero(mask))
        planner = np.array([0 if self.config.strategy.shared else agent])
        allowed = self.offered.allowed.copy()
        allowed[row] = mask
        policies = self._new_policies(
            self.planned_on, self.unused_draws, self.clock, planner, np.zeros(1, bool), allowed
        )
        return policies[0, self.stage[agent], state]

    def with_floor(self, actions: np.ndarray, allowed: np.ndarray, floor: float) -> np.ndarray:
        """Each allowed action replaces the given one with the probability `floor`."""
        coins = Stream.FLOOR.generator(self.seed, self.floored).random(len(actions))
        self.floored += 1
        chosen = coins[:, None] < floor * allowed.cumsum(-1)
        return np.where(chosen.any(-1), chosen.argmax(-1), actions)

    def observe(self, steps: Steps, reported: int) -> None:
        """Pool valid steps. `reported` also counts the idle ones that validation dropped, and advances the clock."""
        self.buffer.add(steps)
        if self.half_life and self.renewals(self.reported + reported) > self.renewals(self.reported):
            self.clock = self.clock.restarted()
        self.reported += reported
        time = self.reported // len(self.stage)  # one step from each agent makes a joint step
        self.clock = self.clock.after_visits(self.buffer.visits, steps.states, steps.actions).at(time)

    def take_over_from(self, other: "LiveTeam", keep_plans: bool) -> None:
        """Carry on from where a team with another prior is. Unless they `keep_plans`, agents draw afresh at once."""
        self.clock, self.floored = other.clock.restarted(), other.floored
        self.reported, self.refits, self.planned = other.reported, other.refits, other.planned
        self.stage, self.last_state, self.ended = other.stage, other.last_state, other.ended
        self.offered.ever = other.offered.ever
        if keep_plans:
            self.clock, self.policies = other.clock, other.policies
            self.memories, self.earlier = other.memories, other.earlier

    def _starts_episode(self, agents: np.ndarray, states: np.ndarray) -> np.ndarray:
        is_new = self.planned[agents] == 0
        if self.config.protocol.is_continuing:
            return is_new
        sits_out = self.buffer.settled.space.terminal[states]  # it may wait there until the horizon
        return is_new | (self.stage[agents] == self.config.protocol.stages) | (self.ended[agents] & ~sits_out)

    def _needs_plan(self, clock: Clock, agents: np.ndarray, starts: np.ndarray) -> np.ndarray:
        if self.config.plans_last_an_episode:
            return clock.needs_fresh_draw(starts, self.planned[agents])
        is_stale = self.planned[agents] < clock.epoch_of(self.groups[agents])
        return is_stale if self.config.strategy.surveys else is_stale | starts

    @with_float64
    def _plan(self, agents: np.ndarray, starts: np.ndarray) -> None:
        """Give a policy to those of these agents that need one. If that fails, all stays as it was."""
        config, shared = self.config, self.config.strategy.shared
        starts = starts & (not config.strategy.surveys)  # its plans outlast episodes
        clock = self.clock.ending_if((self.planned[agents[starts]] == self.clock.epoch).any())
        new_epoch, data, draws = clock.due, self.planned_on, self.unused_draws

        # Each epoch has the latest data. So does an agent that starts an episode with a plan of its own.
        if new_epoch or (starts.any() and not shared and not config.protocol.is_continuing):
            latest = self.buffer.settle()
            if new_epoch or (latest.visits != data.visits).any():
                data, draws = config.model.trimmed(latest), draws[:0]
        if new_epoch:
            clock = to_host(clock.begin_epoch(config, data.visits))

        needed = self._needs_plan(clock, agents, starts)
        agents, starts = agents[needed], starts[needed]
        if not shared:
            fresh = clock.needs_fresh_draw(starts, self.planned[agents])
            self.policies[agents] = self._new_policies(data, draws, clock, agents, fresh)
        else:
            if new_epoch:
                starting = starts.any() and not config.protocol.is_continuing
                fresh = clock.needs_fresh_draw(np.array([starting]), clock.epoch - 1)
                self.policies[-1:] = self._new_policies(data, draws, clock, np.zeros(1, np.int64), fresh)
            self.policies[agents] = self.policies[-1]
        self.clock, self.planned_on, self.planned[agents] = clock, data, clock.epoch

    def _new_policies(
        self, data: Statistics, draws: Array, clock: Clock, planners: Array, fresh: Array, allowed: Array = None
    ) -> Array:
        """Policies for these planners. Only once all are made does it store their memories, and use up their draws."""
        config, count, sampler_state, refits = self.config, len(planners), self.sampler_state, self.refits
        if not count:  # the epoch that ended was another group's
            return config.no_policies(0)
        groups = self.groups[planners]
        used = 0 if config.strategy.surveys else count  # a survey averages over all the draws, and uses none up
        if len(draws) < (needed := draws_needed(groups) if used else 1):
            rng = Stream.REFIT.generator(self.seed, 0, refits)
            sampler_state, draws, _ = draw_positions(config.model, sampler_state, data, needed, rng, clock.time)
            refits += 1
        briefing = Briefing.of(config, draws, clock.time)
        plans = self._plans(data, dealt(draws[:count], groups), clock.epoch, planners, fresh, briefing, allowed)
        require_solved(plans.failed.any(), clock.epoch)

        if self.earlier:
            stored, new = (self.memories, self.earlier), (plans.memories, _without_raw_rewards(data))
            for table, rows in zip(jax.tree.leaves(stored), jax.tree.leaves(new), strict=True):
                table[planners] = rows
        self.sampler_state, self.unused_draws, self.refits = sampler_state, draws[used:], refits
        return plans.policies

    def _plans(
        self,
        data: Statistics,
        draws: Array,
        epoch: Array,
        planners: Array,
        fresh: Array,
        briefing: Briefing | None,
        allowed: Array = None,
    ) -> Plans:
        space = replace(self.config.model.space, allowed=self.offered.allowed if allowed is None else allowed)
        config = replace(self.config, model=replace(self.config.model, space=space))

        def plan(rows: np.ndarray, size: int) -> Any:
            if (shapes := (size, data.raw_rewards and data.raw_rewards.values.shape)) not in self._compiled:
                require_unchanged(self.given_config)
                self._compiled.add(shapes)
            memories, earlier = jax.tree.map(lambda x: x[planners[rows]], (self.memories, self.earlier))
            requests = Requests(planners[rows], draws[rows], memories, fresh[rows], earlier, briefing)
            return plan_batch(config, data, epoch, requests, size)

        capacity = config.width if self.earlier else max(config.width, _BATCH)
        if config.groups is not None and len(planners) > capacity:
            capacity = min(1 << (len(self.groups) - 1).bit_length(), _GROUPS_BATCH)
        return plan_in_batches(config, plan, len(planners), capacity, cores())


def _without_raw_rewards(statistics: Statistics) -> Statistics:
    return replace(statistics, raw_rewards=None)
