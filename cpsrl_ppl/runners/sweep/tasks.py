"""One run of a study: under way, paused, finished or failed."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ...runtime.arrays import to_host
from ...sampling.base import Health
from ...spec.statistics import Statistics
from ...team.sharing.base import Sharing
from ..compiled.loop import RegretTotals, State
from ..compiled.simulation import Simulation
from ..compiled.truth import Drawn


class Task(NamedTuple):
    strategy: str
    agents: int
    replication: int


class Snapshot(NamedTuple):
    step: int
    statistics: Statistics  # what all agents knew; on a network, every step
    positions: np.ndarray | None  # the sampler's draws for the epoch that held this step; agent i had row i


class Outcome(NamedTuple):
    records: RegretTotals
    health: list[tuple[int, Health]]
    snapshots: list[Snapshot]
    drawn: Drawn | None  # the true MDP, if it was drawn and there are snapshots
    rounds: int  # in which news was exchanged
    group_regrets: np.ndarray | None  # at the end, of all of each group's agents


class Failure(NamedTuple):
    """Why a task could not be finished."""

    kind: type[Exception]
    message: str


class Paused(NamedTuple):
    """A task that is under way, as host arrays."""

    state: State
    sampler_state: Any
    positions: np.ndarray | None
    health: list[tuple[int, Health]]
    snapshots: list[Snapshot]

    @property
    def step(self) -> int:
        return int(self.state.clock.time)


@dataclass
class Playing:
    """A task that is under way in this process."""

    task: Task
    simulation: Simulation
    drawn: Drawn | None  # the true MDP, if its outcome will keep that
    sharing: Sharing
    steps: int
    checkpoints: list[int]  # its own
    snapshots: list[Snapshot]

    @property
    def stops(self) -> list[int]:
        """The steps at which it has yet to take a snapshot, or to end."""
        return sorted({*self.checkpoints, self.steps})[len(self.snapshots) :]

    def take_snapshot(self) -> None:
        """If one is due at this step."""
        run, state = self.simulation, self.simulation.state
        if run.time in self.checkpoints[len(self.snapshots) :]:
            known = state.statistics if state.channel and state.channel.is_private else state.known
            self.snapshots.append(Snapshot(run.time, to_host(known), run.positions))

    def paused(self) -> Paused:
        run = self.simulation
        return Paused(to_host(run.state), run.sampler_state, run.positions, run.health, self.snapshots)

    def outcome(self) -> Outcome:
        run = self.simulation
        if self.task.replication == 0:
            run.measure_r_hat()
        rounds, by_group = self.sharing.rounds(run.state.channel, self.steps), to_host(run.state.group_regrets)
        return Outcome(run.records, run.health, self.snapshots, self.drawn, rounds, by_group)
