"""The paper's two protocols: what agents optimise, and when the team replans."""

from dataclasses import dataclass
from typing import ClassVar

import jax.numpy as jnp
from jax import lax

from ..core.checks import whole_number
from ..core.runtime import Array
from ..planning import finite, stationary
from ..planning.world import World


@dataclass(frozen=True)
class Episodic:
    """Algorithm 1: all agents play `horizon` steps from the start distribution, and then the team replans."""

    horizon: int
    growth: ClassVar[float | None] = None
    restarts: ClassVar[bool] = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "horizon", whole_number("horizon", self.horizon))

    @property
    def stages(self) -> int:
        return self.horizon

    def solve(self, world: World) -> tuple[Array, Array]:
        """A policy `[stages, S]`, and whether it can be trusted."""
        policy, values = finite.solve(world.single(), self.horizon)
        return policy, jnp.isfinite(values).all()

    def is_fresh(self, time: Array) -> Array:
        """Whether agents start anew at this step."""
        return time % self.horizon == 0

    def forgets(self, time: Array, length: Array) -> Array:
        """Whether agents that keep their draws take new ones, after an epoch of `length` steps."""
        return self.is_fresh(time)

    def is_over(self, time: Array, length: Array, last_length: Array) -> Array:
        """Whether the clock ends an epoch that has lasted `length` steps."""
        return self.is_fresh(time)


@dataclass(frozen=True)
class Continuing:
    """Algorithm 2: no resets, and the team replans when some pooled count doubles.

    From a terminal state, the next step leads to the start distribution and pays nothing. `schedule="tsde"` also
    ends an epoch once it is one step longer than the last (Ouyang et al. 2017).
    """

    schedule: str = "doubling"
    growth: ClassVar[float | None] = 2.0
    restarts: ClassVar[bool] = True
    stages: ClassVar[int] = 1

    def __post_init__(self) -> None:
        if self.schedule not in ("doubling", "tsde"):
            raise ValueError(f"schedule must be 'doubling' or 'tsde', not {self.schedule!r}")

    def solve(self, world: World) -> tuple[Array, Array]:
        best = stationary.solve(world.double())
        return best.policy[None], best.converged

    def is_fresh(self, time: Array) -> Array:
        return time == 0

    def forgets(self, time: Array, length: Array) -> Array:
        """Whenever the clock has passed a power of 2: a gloomy draw kept for good would never be put to the test."""
        return (time == 0) | (lax.clz(time) < lax.clz(time - length))

    def is_over(self, time: Array, length: Array, last_length: Array) -> Array:
        return (length > last_length) & (self.schedule == "tsde")


type Protocol = Episodic | Continuing


def checked_protocol(protocol: object) -> Protocol:
    if not isinstance(protocol, Episodic | Continuing):
        raise TypeError(f"protocol must be cp.Episodic(horizon=H) or cp.Continuing(), not {protocol!r}")
    return protocol
