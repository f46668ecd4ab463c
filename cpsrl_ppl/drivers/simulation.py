"""One simulated run, which the host takes through the compiled loop in stretches."""

from dataclasses import dataclass, field, replace

import numpy as np

from ..core.checks import ConvergenceError
from ..core.experience import Experience
from ..core.runtime import Array, joined, on_cpu
from ..inference.health import Health
from ..inference.population import Population
from ..planning.planner import UNCONVERGED
from ..team.logic import Team, capacity_for, refit
from ..team.rules import LEAST_SHARE, Rules
from . import loop
from .loop import Plans, State, Tally
from .truth import Truth

MOST_RECORDS = 1000
_BATCH = 2048  # the most agents that plan in one call outside the team loop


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
    def start(cls, rules: Rules, truth: Truth, key: Array, times: np.ndarray, most: int, runs: int) -> "Simulation":
        """One of `runs` runs that share compiled code, with teams of up to `most` agents."""
        if not truth.solved:
            raise ConvergenceError(f"the true MDP was not finite or {UNCONVERGED}")
        nothing = rules.model.trimmed(Experience.empty(rules.model.space), most * int(times[-1]))
        team = Team.start(rules, nothing, capacity := capacity_for(rules, most))
        tally = Tally(*np.zeros(4))
        state = State(team, np.zeros(capacity, np.int64), tally, np.zeros((MOST_RECORDS, len(tally))), np.int64(0))
        # Every run would hold Python's lock for a millisecond of each epoch, which the largest team must repay.
        is_large = replace(rules, agents=most).planners * rules.cost >= 4 * LEAST_SHARE * runs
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
        self.state = loop.advance(rules, self.truth, self.key, times, self.state, positions, plans, until, epochs)
        self.state.team.check()

    def _plans(self, positions: np.ndarray, cores: int) -> Plans:
        rules, team = self.rules, self.state.team
        capacity = len(team.policies)
        if not team.due:
            return Plans(team.policies, np.zeros(capacity), np.zeros(capacity, bool))
        room = min(capacity, _BATCH)
        blank = replace(team, policies=rules.no_policies(room))

        def plan(agents: np.ndarray, count: int) -> Plans:
            return loop.plan_batch(rules, self.truth, blank, positions[agents], agents[0], count)

        made = rules.in_batches(plan, int(rules.planners), room, cores)
        return joined([made, Plans(*(np.zeros_like(x, shape=(capacity - len(x), *x.shape[1:])) for x in made))])
