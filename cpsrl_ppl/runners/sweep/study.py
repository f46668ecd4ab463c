"""What `simulate` was asked for, checked, and how to play any one of its runs."""

import functools
import math
from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import jax
import numpy as np
from numpyro.distributions import Distribution

from ...inference.prior import CompiledPrior
from ...runtime.arrays import with_float64
from ...runtime.checks import whole_number
from ...runtime.limits import cores, require_memory
from ...runtime.streams import Stream
from ...spec.domain import ANY_REWARD
from ...spec.experience import Experience
from ...spec.mdp import MDP
from ...team.config import TeamConfig
from ...team.membership import membership_of
from ...team.planning import memory_shapes, with_signature
from ...team.protocols import Episodic, TeamProtocol
from ...team.sharing.base import Instant, Sharing
from ...team.strategies.base import Strategy
from ..compiled.environment import LEAST_LISTED, SimulatedEnv
from ..compiled.simulation import MOST_RECORDS, Simulation, Sweep
from ..compiled.truth import Drawn, blank_draw, draw_from, to_prior_layout
from ..compiled.warm_start import WarmStart
from .tasks import Outcome, Paused, Playing, Snapshot, Task

MOST_STEPS = 2**32 - 1  # a step's key is derived from 32 bits
_CHECKPOINTS = 5
_INSPECTED = 8
_SNAPSHOT_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Study:
    prior: CompiledPrior
    protocol: TeamProtocol
    env: MDP | None  # in the prior's layout
    strategies: dict[str, Strategy]
    agents: list[int]
    steps: int
    replications: int
    seed: int
    checkpoints: list[int]  # the steps at which the first `inspected` replications take snapshots
    inspected: int
    start: WarmStart | None = None
    groups: np.ndarray | None = None  # of each agent of the largest team, if there are several
    sharing: Sharing = field(default_factory=Instant)

    @classmethod
    def of(
        cls,
        prior: CompiledPrior,
        protocol: TeamProtocol,
        env: MDP | None,
        strategies: list[Strategy],
        agents: list[int],
        steps: int,
        replications: int,
        seed: int,
        checkpoints: list[int],
        experience: Experience | None = None,
        groups: Iterable[Hashable] | None = None,
    ) -> Self:
        """From a user's strategies, MDP and log. It is refused if it would not fit in memory."""
        prepared = {each.label: each.prepared(prior) for each in strategies}
        truth = None if env is None else to_prior_layout(prior, env, protocol)
        members = membership_of(prior.space, groups, max(agents))
        start = None if experience is None else WarmStart.of(prior, experience, protocol, seed)
        study = cls(prior, protocol, truth, prepared, agents, steps, replications, seed, checkpoints, 0, start, members)
        snapshots = len(checkpoints) * len(agents) * len(prepared)
        study = replace(study, inspected=_inspected_count(prior, snapshots, study.most_steps))
        study._check_memory()
        return study

    def under(self, rule: Sharing, inspected: bool = True) -> Self:
        """The same study with this sharing rule, and without snapshots unless it is `inspected`."""
        for strategy in self.strategies.values():
            for size in self.agents:
                rule.check(self.prior, strategy, size)
        return replace(self, sharing=rule, checkpoints=self.checkpoints if inspected else [])

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the fields alone, without what the properties have cached."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self))

    @functools.cached_property
    def times(self) -> np.ndarray:
        """The recorded steps: every episode's or step's end, or evenly spaced ones that include the first and last."""
        unit = self.protocol.stages
        count = self.steps // unit
        spaced = np.linspace(0, count, min(count + 1, MOST_RECORDS)).round().astype(np.int64)
        return unit * np.unique(np.maximum(spaced, 1)) if count > MOST_RECORDS else unit * np.arange(1, count + 1)

    @property
    def runs(self) -> int:
        return len(self.strategies) * len(self.agents) * self.replications

    @property
    def most_steps(self) -> int:
        """That any team learns from, with those of its log."""
        return max(self.agents) * self.steps + (self.start.steps if self.start else 0)

    @property
    def tasks(self) -> list[Task]:
        """Largest teams first, so that the cores finish together."""
        sizes = sorted(self.agents, reverse=True)
        return [Task(name, n, r) for name in self.strategies for n in sizes for r in range(self.replications)]

    @with_float64
    def begin(self, task: Task) -> tuple[Simulation, Drawn | None]:
        drawn = self.drawn(task.replication)
        env, (config, sweep) = self.solved(drawn), self._teams[task.strategy]
        model, words = self.prior.model_within(self.truth(drawn)), Stream.PLANS.words(self.seed, task.replication)
        config = jax.device_put(replace(config, model=model, agents=np.int64(task.agents), words=words))
        return Simulation.start(config, env, self.seed, task.replication, self.times, sweep), drawn

    @with_float64
    def lowered(self) -> Any:
        """The loop of the first task, which need not wait while its true MDP is drawn and solved."""
        if self.prior.space.shape[0] >= LEAST_LISTED:  # then the shapes may depend on that MDP
            return None
        truth, (config, sweep) = self.env or blank_draw(self.prior.model), self._teams[next(iter(self.strategies))]
        env = self._watched(SimulatedEnv.shapes(truth, self.protocol, self.steps, self.prior.space.terminal))
        config = replace(config, model=self.prior.model_within(truth))
        return Simulation.start(config, env, self.seed, 0, self.times, sweep).lowered()

    def drawn(self, replication: int) -> Drawn | None:
        """The true MDP of a replication, unless `env` is that."""
        return None if self.env else draw_from(self.prior, self.seed, replication, self.start)

    def truth(self, drawn: Drawn | None) -> MDP:
        """The true MDP of a task."""
        truth = drawn.mdp if drawn else self.env
        assert truth is not None
        return truth

    def solved(self, drawn: Drawn | None) -> SimulatedEnv:
        return self._solve(drawn.mdp) if drawn else self._fixed_env

    @with_float64
    def play(self, task: Task, paused: Paused | None, on_progress: Callable[[int], int]) -> Outcome | Paused:
        """Start a task or carry it on.

        `on_progress` is told each stretch's steps, and answers on how many cores to play the next. 0 pauses the task.
        """
        playing, granted = self.resume(task, paused), max(on_progress(0), 1)
        for stop in playing.stops:
            while (time := playing.simulation.time) < stop:
                if not granted:
                    return playing.paused()
                playing.simulation.advance(stop, granted)
                granted = on_progress(playing.simulation.time - time)
            playing.take_snapshot()
        return playing.outcome()

    def resume(self, task: Task, paused: Paused | None) -> Playing:
        """The task where it was paused, or else at its start."""
        simulation, drawn = self.begin(task)
        snapshots: list[Snapshot] = []
        if paused:
            simulation.state, simulation.sampler_state, simulation.positions, health, taken = paused
            simulation.health, snapshots = list(health), list(taken)
        drawn, checkpoints = (drawn, self.checkpoints) if task.replication < self.inspected else (None, [])
        return Playing(task, simulation, drawn, self.sharing, self.steps, checkpoints, snapshots)

    def config_of(self, strategy: str) -> TeamConfig:
        """That of its largest team, before it is told anything of a true MDP."""
        return self._teams[strategy][0]

    @property
    def run_bytes(self) -> float:
        """About the memory that one run of the largest team takes."""
        model, max_agents = self.prior.model, max(self.agents)
        (S, A), cells = model.space.shape, model.space.support.mask.size
        memories = jax.tree.leaves([sweep.memory for _, sweep in self._teams.values()])
        per_agent: float = (
            self.protocol.stages * model.space.member_shape[0] * np.min_scalar_type(A).itemsize
            + 16 * model.dimension
            + 8
        )
        per_agent += sum(x.size * x.dtype.itemsize for x in memories) / len(self.strategies)
        raw_rewards = 150.0 * self.most_steps / max_agents if model.keeps_raw_rewards else 0
        return max_agents * (2.5 * per_agent + raw_rewards) + 120.0 * cells + 16.0 * self.protocol.stages * S * A

    @with_float64
    def _check_memory(self) -> None:
        require_memory(
            self.run_bytes * min(self.runs, cores())
            + self.runs * (100.0 * min(self.steps // self.protocol.stages, MOST_RECORDS) + 2000),
            f"a run of {max(self.agents):,} agents and {self.replications:,} replications",
            "use fewer agents or replications, shorten the horizon, or declare a support",
        )

    @functools.cached_property
    def _teams(self) -> dict[str, tuple[TeamConfig, Sweep]]:
        """For each strategy, what its tasks have in common."""
        teams, max_agents, words = {}, max(self.agents), Stream.PLANS.words(self.seed, 0)
        model = self.prior.model
        seen, sampler_state = self.start or (model.no_statistics(), None)
        seen = model.trimmed(seen, self.most_steps)
        for label, strategy in self.strategies.items():
            config = TeamConfig.of(model, max_agents, words, self.protocol, strategy, max_agents, self.groups)
            config = with_signature(config)
            config = replace(config, given_visits=seen.visits if self.start else None)
            teams[label] = (
                config,
                Sweep(self.runs, max_agents, memory_shapes(config), seen, sampler_state, self.sharing),
            )
        return teams

    def _solve(self, mdp: MDP) -> SimulatedEnv:
        return SimulatedEnv.of(mdp, self.protocol, self.steps, self.prior.space.terminal)

    @functools.cached_property
    def _fixed_env(self) -> SimulatedEnv:
        return self._watched(self._solve(self.truth(None)))

    def _watched(self, env: SimulatedEnv) -> SimulatedEnv:
        """With the prior's domain, if a user's MDP could pay a reward outside it."""
        may_stray = self.env and isinstance(env.mdp.reward_model, Distribution) and self.prior.domain is not ANY_REWARD
        return replace(env, domain=self.prior.domain) if may_stray else env


def total_steps(protocol: TeamProtocol, episodes: int | None, steps: int | None) -> int:
    if isinstance(protocol, Episodic) and episodes is not None and steps is None:
        steps = whole_number("episodes", episodes) * protocol.horizon
    elif steps is None or episodes is not None:
        needs = "either episodes= or steps=" if isinstance(protocol, Episodic) else "steps=, and has no episodes"
        raise ValueError(f"the {type(protocol).__name__.lower()} protocol needs {needs}")
    if whole_number("steps", steps) % protocol.stages:
        raise ValueError(f"steps must be a multiple of the horizon, {protocol.stages}, not {steps}")
    if steps > MOST_STEPS:
        raise ValueError(f"a run can last at most {MOST_STEPS:,} steps, not {steps:,}")
    return int(steps)


def checkpoint_steps(protocol: TeamProtocol, steps: int, chosen: Iterable[int] | None) -> list[int]:
    """The chosen steps, or by default a few that are evenly spaced in log time and end episodes."""
    if chosen is None:
        unit = protocol.stages
        return sorted({unit * round(x) for x in np.geomspace(1, steps // unit, _CHECKPOINTS)})
    result = sorted({whole_number("a checkpoint", step) for step in chosen})
    if result and result[-1] > steps:
        raise ValueError(f"checkpoints count steps, and the run ends at step {steps}, before {result[-1]}")
    return result


def _inspected_count(prior: CompiledPrior, snapshots: int, kept_rewards: int) -> int:
    """How many replications can take `snapshots` snapshots each within the memory set aside for them."""
    size = 8 * math.prod(prior.space.support.shape) + 48 * kept_rewards * prior.model.keeps_raw_rewards
    return int(np.clip(_SNAPSHOT_BYTES // max(snapshots * size, 1), 1, _INSPECTED))
