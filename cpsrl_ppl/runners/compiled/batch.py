"""Several runs in one compiled loop, side by side, so that together they fill a GPU.

They must replan at the same steps. Then they share a clock, and `vmap` leaves the loop's structure as it is.
"""

import functools
from dataclasses import dataclass, replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ...runtime.arrays import Array, to_host, wide_jit
from ...runtime.streams import key_from
from ...team.batches import plan_cost
from ...team.config import TeamConfig
from . import loop
from .environment import SimulatedEnv
from .loop import State
from .simulation import Simulation

_STRETCH = 2**33  # in units of `plan_cost`: meant to take a GPU about a second


@dataclass
class Batch:
    """Runs at the same step, whose arrays have the same shapes. Their true MDPs and team sizes may differ."""

    runs: list[Simulation]
    fixed: tuple[TeamConfig, SimulatedEnv, Array]  # these and the state are stacked along a first axis
    state: State

    @classmethod
    def of(cls, runs: list[Simulation], size: int, width: int) -> Self:
        """Repeats fill it up to `size`, so that it compiles once. In each run, `width` agents plan at once."""
        each = [((replace(run.config, width=width), run.env, run.words), run.state) for run in runs]
        return cls(
            runs, *jax.device_put(jax.tree.map(lambda *arrays: np.stack(arrays), *each, *each[:1] * (size - len(runs))))
        )

    @property
    def time(self) -> int:
        return int(np.asarray(self.state.clock.time)[0])

    def advance(self, until: int) -> None:
        """Play towards step `until`, for a short while or for one episode if that takes longer."""
        first, agents = self.runs[0], max(int(run.config.agents) for run in self.runs)
        episodes = np.clip(_STRETCH // (len(self.runs) * agents * plan_cost(first.config)), 1, 256)
        until = min(until, self.time + int(episodes) * first.config.protocol.stages)
        self.state = advance(*self.fixed, first.padded_times, self.state, until)

    def hand_back(self) -> None:
        """Give each run its own state, on the host."""
        leaves, structure = jax.tree.flatten(to_host(self.state))
        for i, run in enumerate(self.runs):
            run.state = jax.tree.unflatten(structure, [leaf[i] for leaf in leaves])


@wide_jit
def advance(configs: TeamConfig, envs: SimulatedEnv, words: Array, times: Array, states: State, until: Array) -> State:
    """`loop.advance` for each run. One whose plan fails plays on with the rest, and keeps its flag."""

    def in_each(move: Any, states: State) -> State:
        clock, recorded = jax.tree.map(lambda column: column[0], (states.clock, states.recorded))

        def own(config: TeamConfig, env: SimulatedEnv, key: Array, state: State) -> State:
            return move(config, env, key, times, state._replace(clock=clock, recorded=recorded))

        return jax.vmap(own)(configs, envs, key_from(words), states)

    def replan(states: State) -> State:
        positions = jnp.zeros((states.plans.policies.shape[1], 0))
        new = in_each(functools.partial(loop.begin_epoch, positions=positions, ready=None), states)
        return new._replace(plans=new.plans._replace(failed=new.plans.failed | states.plans.failed))

    def epoch(states: State) -> State:
        states = lax.while_loop(lambda s: s.clock.due[0], replan, states)
        step = functools.partial(in_each, loop.take_step)
        return lax.while_loop(lambda s: (s.clock.time[0] < until) & ~s.clock.due[0], step, states)

    return lax.while_loop(lambda s: s.clock.time[0] < until, epoch, states)
