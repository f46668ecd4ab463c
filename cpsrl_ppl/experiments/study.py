"""What `simulate` was asked for, checked, and how to play any one of its runs."""

import functools
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np

from ..core.checks import require_memory, whole_number
from ..core.experience import Experience
from ..core.mdp import MDP
from ..core.parallel import cores
from ..core.runtime import root_key, to_host, x64
from ..drivers.loop import State, Tally
from ..drivers.simulation import MOST_RECORDS, Simulation
from ..drivers.truth import Drawn, Truth, draw_from
from ..inference.health import Health
from ..inference.population import Population
from ..inference.prior import Prior
from ..team.logic import memory_shapes
from ..team.protocols import Episodic, Protocol
from ..team.rules import Rules
from ..team.strategies import Strategy

MOST_STEPS = 2**32 - 1  # a step's key is derived from 32 bits
_CHECKPOINTS = 5
_INSPECTED = 8
_SNAPSHOT_BYTES = 2**28


class Task(NamedTuple):
    strategy: str
    agents: int
    replication: int


class Snapshot(NamedTuple):
    step: int
    experience: Experience
    positions: np.ndarray | None  # the NUTS draws of the epoch that held this step; agent i had row i


class Outcome(NamedTuple):
    records: Tally
    health: list[tuple[int, Health]]
    snapshots: list[Snapshot]
    drawn: Drawn | None  # the true MDP, if it came from the prior and there are snapshots


class Paused(NamedTuple):
    """A task that is under way, as host arrays."""

    state: State
    chains: Population | None
    positions: np.ndarray | None
    health: list[tuple[int, Health]]
    snapshots: list[Snapshot]

    @property
    def step(self) -> int:
        return int(self.state.team.time)


@dataclass(frozen=True, eq=False)
class Study:
    prior: Prior
    protocol: Protocol
    env: MDP | None  # in the prior's layout
    strategies: dict[str, Strategy]
    agents: list[int]
    steps: int
    replications: int
    seed: int
    checkpoints: list[int]  # the steps at which the first `inspected` replications take snapshots
    inspected: int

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
    def tasks(self) -> list[Task]:
        """Largest teams first, so that the cores finish together."""
        sizes = sorted(self.agents, reverse=True)
        return [Task(name, n, r) for name in self.strategies for n in sizes for r in range(self.replications)]

    @x64
    def begin(self, task: Task) -> tuple[Simulation, Drawn | None]:
        drawn = None if self.env else draw_from(self.prior, self.seed, task.replication)
        truth = self._solve(drawn.mdp) if drawn else self._fixed_truth
        rules, key = jax.device_put(self._rules(task, truth.mdp)), root_key(self.seed, 2, task.replication)
        return Simulation.start(rules, truth, key, self.times, max(self.agents), self.runs), drawn

    @x64
    def play(self, task: Task, paused: Paused | None, go_on: Callable[[int], int]) -> Outcome | Paused:
        """Start a task or carry it on.

        `go_on` hears of each stretch of steps, and says on how many cores to play the next. Zero pauses the task.
        """
        simulation, drawn = self.begin(task)
        inspected, snapshots, granted = task.replication < self.inspected, [], max(go_on(0), 1)
        if paused:
            state, chains, positions, health, taken = paused
            simulation = replace(simulation, state=state, chains=chains, positions=positions, health=list(health))
            snapshots += taken
        for stop in sorted({*(self.checkpoints if inspected else ()), self.steps})[len(snapshots) :]:
            while (time := simulation.time) < stop:
                if not granted:
                    state = to_host(simulation.state)
                    return Paused(state, simulation.chains, simulation.positions, simulation.health, snapshots)
                simulation.advance(stop, granted)
                granted = go_on(simulation.time - time)
            if inspected and stop in self.checkpoints:
                experience = jax.tree.map(np.array, simulation.state.team.experience)
                snapshots.append(Snapshot(stop, experience, simulation.positions))
        return Outcome(simulation.records, simulation.health, snapshots, drawn if inspected else None)

    @x64
    def check_memory(self) -> None:
        model, most = self.prior.model, max(self.agents)
        S, A = model.space.shape
        per_agent = (self.protocol.stages * S * np.min_scalar_type(A).itemsize + 16 * model.dimension + 8) * 2.5
        for name in self.strategies:
            rules = self._rules(Task(name, most, 0), None)
            memory = jax.tree.leaves(memory_shapes(rules, model.trimmed(Experience.empty(model.space))))
            per_agent += 2.5 * sum(x.size * x.dtype.itemsize for x in memory) / len(self.strategies)
        kept = 150.0 * self.steps * ("observations" in model.statistics)
        one_run = (
            most * (per_agent + kept) + 120.0 * model.space.support.mask.size + 16.0 * self.protocol.stages * S * A
        )
        require_memory(
            one_run * min(self.runs, cores()) + self.runs * (100.0 * len(self.times) + 2000),
            f"a run of {most:,} agents and {self.replications:,} replications",
            "use fewer agents or replications, shorten the horizon, or declare a support",
        )

    def _rules(self, task: Task, truth: MDP | None) -> Rules:
        model = self.prior.model_within(truth) if truth else self.prior.model
        key = root_key(self.seed, 1, task.replication)
        return Rules.of(model, task.agents, key, self.protocol, self.strategies[task.strategy], max(self.agents))

    def _solve(self, mdp: MDP) -> Truth:
        return Truth.of(mdp, self.protocol, self.steps, self.prior.space.terminal)

    @functools.cached_property
    def _fixed_truth(self) -> Truth:
        assert self.env is not None
        return self._solve(self.env)


def total_steps(protocol: Protocol, episodes: int | None, steps: int | None) -> int:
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


def checkpoint_steps(protocol: Protocol, steps: int, chosen: Iterable[int] | None) -> list[int]:
    """The chosen steps, or by default a few that are evenly spaced in log time and end episodes."""
    if chosen is None:
        unit = protocol.stages
        return sorted({unit * round(x) for x in np.geomspace(1, steps // unit, _CHECKPOINTS)})
    result = sorted({whole_number("a checkpoint", step) for step in chosen})
    if result and result[-1] > steps:
        raise ValueError(f"checkpoints count steps, and the run ends at step {steps}, before {result[-1]}")
    return result


def inspected_count(prior: Prior, snapshots: int, kept_rewards: int) -> int:
    """How many replications can take `snapshots` snapshots each within the memory set aside for them."""
    size = 8 * math.prod(prior.space.support.shape) + 48 * kept_rewards * ("observations" in prior.model.statistics)
    return int(np.clip(_SNAPSHOT_BYTES // max(snapshots * size, 1), 1, _INSPECTED))


def as_list(name: str, value: Any) -> list[Any]:
    values = list(value) if is_sweep(value) else [value]
    if not values:
        raise ValueError(f"{name} must not be empty")
    return values


def is_sweep(value: Any) -> bool:
    return isinstance(value, Iterable) and not isinstance(value, str) and getattr(value, "ndim", 1) > 0
