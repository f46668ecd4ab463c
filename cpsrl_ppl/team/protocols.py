"""The paper's two protocols: what agents optimise, and whether they play in episodes."""

from dataclasses import dataclass
from typing import ClassVar

from ..planning import finite, stationary
from ..planning.world import World
from ..runtime.arrays import Array
from ..runtime.checks import whole_number
from .schedules import SCHEDULES
from .schedules.base import Schedule


@dataclass(frozen=True)
class Episodic:
    """Algorithm 1: all agents play `horizon` steps from the start distribution, and then the team replans."""

    horizon: int
    is_continuing: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", whole_number("horizon", self.horizon))

    @property
    def stages(self) -> int:
        """The number of decision rules in a policy: one for each step of an episode."""
        return self.horizon

    @property
    def replanning(self) -> Schedule:
        """What else ends an epoch, besides the start of an episode."""
        return Schedule()

    def solve(self, world: World) -> tuple[Array, Array]:
        """A policy `[stages, S]`, and whether it can be trusted."""
        return finite.best_policy(world, self.horizon)

    def solves_sparse_rows(self, states: int) -> bool:
        """Whether `solve` is as reliable on lists of successors as on dense rows."""
        return True

    def starts_episode(self, time: Array) -> Array:
        """Whether agents that play in lockstep start anew at this step."""
        return time % self.horizon == 0

    def renews_draws(self, time: Array, last_plan: Array) -> Array:
        """Whether agents that keep their draws between plans must all take new ones, though no episode starts."""
        return False


@dataclass(frozen=True)
class Continuing:
    """Algorithm 2: no resets, and the team replans when some pooled count doubles.

    From a terminal state, the next step leads to the start distribution and pays nothing. `schedule="tsde"` also
    ends an epoch once it is one step longer than the last (Ouyang et al. 2017).
    """

    schedule: str = "doubling"
    is_continuing: ClassVar[bool] = True
    stages: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if not isinstance(self.schedule, str) or self.schedule not in SCHEDULES:
            raise ValueError(f"schedule must be {' or '.join(map(repr, SCHEDULES))}, not {self.schedule!r}")

    @property
    def replanning(self) -> Schedule:
        return SCHEDULES[self.schedule]

    def solve(self, world: World) -> tuple[Array, Array]:
        best = stationary.solve(world.as_float64())
        return best.policy[None], best.converged

    def solves_sparse_rows(self, states: int) -> bool:
        return states <= stationary.EXACT_STATES

    def starts_episode(self, time: Array) -> Array:
        return time == 0

    def renews_draws(self, time: Array, last_plan: Array) -> Array:
        """True if the time has passed a power of 2 since the last plan.

        Otherwise an agent could keep a pessimistic draw for ever, and never test it.
        """
        has_more_bits = (time ^ last_plan) > last_plan
        return (time == 0) | has_more_bits


type TeamProtocol = Episodic | Continuing


def checked_protocol(protocol: object) -> TeamProtocol:
    if not isinstance(protocol, Episodic | Continuing):
        raise TypeError(f"protocol must be cp.Episodic(horizon=H) or cp.Continuing(), not {protocol!r}")
    return protocol
