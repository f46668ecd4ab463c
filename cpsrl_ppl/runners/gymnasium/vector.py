"""Gymnasium environments, one for each agent, stepped so that no reset is learnt as a transition."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from ...runtime.checks import whole_number
from ...runtime.extras import require
from ...runtime.streams import Stream
from ...team.protocols import Episodic, TeamProtocol
from ..live.coordinator import Coordinator
from .numbering import Numbering

_AGENTS = 8
_HORIZON = 100


class Episode(NamedTuple):
    agent: int
    step: int  # of the vector environment, when the episode ended
    length: int
    reward: float
    terminated: bool


class VectorEnvRunner:
    """A vector environment in any of Gymnasium's autoreset modes, with a record of its episodes."""

    def __init__(self, envs: Any, seed: int) -> None:
        self.envs, modes = envs, require("gymnasium.vector", extra="gymnasium").AutoresetMode
        self.observations = Numbering(envs.single_observation_space, "observation")
        self.actions = Numbering(envs.single_action_space, "action")
        # The attribute is surer: some releases of Gymnasium share one metadata between vector environments.
        mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode", modes.NEXT_STEP)
        self.mode = modes(mode).name
        first_seed = int(Stream.GYMNASIUM.generator(seed).integers(2**32))  # environment i gets this plus i
        self.states = self.observations.indices(envs.reset(seed=first_seed)[0])
        self.resetting = np.zeros(envs.num_envs, bool)  # whose next step is only a reset
        self.lengths, self.totals = np.zeros(envs.num_envs, int), np.zeros(envs.num_envs)
        self.episodes: list[Episode] = []
        self.time = 0

    def step(self, team: Coordinator) -> tuple[np.ndarray, int]:
        """One joint step. Gives the rewards that were paid, and how many agents ended an episode or a horizon."""
        agents, chosen = np.flatnonzero(~self.resetting), np.zeros(len(self.states), int)
        chosen[agents] = team.act(self.states[agents], agents=agents)
        seen, *outcome, info = self.envs.step(self.actions.elements(chosen))
        rewards, terminated, truncated = (np.asarray(column) for column in outcome)
        now, ended = self.observations.indices(seen), terminated | truncated
        after = now.copy()
        if self.mode == "NEXT_STEP":
            self.resetting = ended
        elif self.mode == "SAME_STEP":
            after[ended] = [self.observations.indices(info["final_obs"][i]).item() for i in np.flatnonzero(ended)]
        elif ended.any():
            now = self.observations.indices(self.envs.reset(options={"reset_mask": ended.copy()})[0])
        if team.space.shape[0] > self.observations.size:  # the prior's further state is for the end of an episode
            after[terminated & ~team.space.terminal[after] & team.space.terminal[-1]] = self.observations.size
        steps = (column[agents] for column in (self.states, chosen, rewards, after))
        team.observe(*steps, agents=agents, terminated=terminated[agents], truncated=truncated[agents])

        self.states, self.time = now, self.time + 1
        self.lengths[agents] += 1
        self.totals[agents] += rewards[agents]
        for i in np.flatnonzero(ended).tolist():
            self.episodes.append(Episode(i, self.time, self.lengths[i], self.totals[i], terminated[i]))
            self.lengths[i] = self.totals[i] = 0
        return rewards[agents], int((self.lengths[agents] % team.protocol.stages == 0).sum())


@contextlib.contextmanager
def vectorised(env: Any, agents: int | None, protocol: TeamProtocol | None) -> Iterator[tuple[Any, TeamProtocol]]:
    """A vector environment and the protocol to play it by. Environments that are made here are closed here."""
    gymnasium = require("gymnasium", extra="gymnasium")
    agents = None if agents is None else whole_number("agents", agents)
    if isinstance(env, gymnasium.vector.VectorEnv):
        if agents not in (None, env.num_envs):
            raise ValueError(f"agents is {agents}, but the vector environment holds {env.num_envs}")
        spec = env.unwrapped.get_attr("spec")[0] if hasattr(env.unwrapped, "get_attr") else env.spec
        yield env, protocol or Episodic(getattr(spec, "max_episode_steps", None) or _HORIZON)
        return
    with contextlib.ExitStack() as made:
        if isinstance(env, gymnasium.Env):
            copies = [env, *(made.enter_context(copy.deepcopy(env)) for _ in range(1, agents or 1))]
        else:
            copies = [made.enter_context(_make(gymnasium, env)) for _ in range(agents or _AGENTS)]
        protocol = protocol or Episodic(getattr(copies[0].spec, "max_episode_steps", None) or _HORIZON)
        if isinstance(protocol, Episodic):
            copies = [gymnasium.wrappers.TimeLimit(each, protocol.horizon) for each in copies]
        makers = [lambda each=each: each for each in copies]
        yield gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="SameStep"), protocol


def _make(gymnasium: Any, source: Any) -> Any:
    try:
        env = gymnasium.make(source) if isinstance(source, str) else source() if callable(source) else source
    except gymnasium.error.Error as error:
        raise ValueError(f"Gymnasium cannot make {source!r}: {error}") from None
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"env must be a Gymnasium environment, its id, or a function that makes one, not {env!r}")
    return env
