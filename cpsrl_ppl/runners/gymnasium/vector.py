"""Stepping a vector environment, so that no reset is learnt as a transition."""

from typing import Any, NamedTuple

import numpy as np

from ...runtime.streams import Stream
from ..live.coordinator import Coordinator
from .environments import autoreset_mode
from .infos import entries, masks_of
from .numbering import Numbering


class Episode(NamedTuple):
    agent: int
    step: int  # of the vector environment, when the episode ended
    length: int
    reward: float
    terminated: bool


class VectorEnvRunner:
    """A vector environment in any of Gymnasium's autoreset modes, with a record of its episodes."""

    def __init__(self, envs: Any, seed: int) -> None:
        self.envs, self.mode = envs, autoreset_mode(envs)
        self.observations = Numbering(envs.single_observation_space, "observation")
        self.actions = Numbering(envs.single_action_space, "action")
        first_seed = int(Stream.GYMNASIUM.generator(seed).integers(2**32))  # environment i gets this plus i
        seen, info = envs.reset(seed=first_seed)
        self.states, self.masks = self.observations.indices(seen), masks_of(info, self.actions, envs.num_envs)
        self.starts = np.bincount(self.states, minlength=self.observations.size)  # of episodes, by observation
        self.resetting = np.zeros(envs.num_envs, bool)  # whose next step is only a reset
        self.lengths, self.totals = np.zeros(envs.num_envs, int), np.zeros(envs.num_envs)
        self.episodes: list[Episode] = []
        self.time = 0

    def step(self, team: Coordinator) -> tuple[int, int]:
        """One joint step. Gives how many agents took a step, and how many ended an episode or a horizon."""
        agents, chosen = np.flatnonzero(~self.resetting), np.zeros(len(self.states), int)
        chosen[agents] = team.act(
            self.states[agents], agents=agents, mask=None if self.masks is None else self.masks[agents]
        )
        seen, *outcome, info = self.envs.step(self.actions.elements(chosen))
        rewards, terminated, truncated = (np.asarray(column) for column in outcome)
        now, ended = self.observations.indices(seen), terminated | truncated
        begins = self.resetting if self.mode == "NEXT_STEP" else ended
        after, self.masks = now.copy(), masks_of(info, self.actions, len(now))
        if self.mode == "NEXT_STEP":
            self.resetting = ended
        elif self.mode == "SAME_STEP":
            last = entries(info, "final_obs")
            after[ended] = [self.observations.indices(last[i]).item() for i in np.flatnonzero(ended).tolist()]
        elif ended.any():
            seen, info = self.envs.reset(options={"reset_mask": ended.copy()})
            now, self.masks = self.observations.indices(seen), masks_of(info, self.actions, len(now), self.masks, ended)
        if team.space.shape[0] > self.observations.size:  # the prior's further state is for the end of an episode
            after[terminated & ~team.space.terminal[after] & team.space.terminal[-1]] = self.observations.size
        steps = (column[agents] for column in (self.states, chosen, rewards, after))
        team.observe(*steps, agents=agents, terminated=terminated[agents], truncated=truncated[agents])

        np.add.at(self.starts, now[begins], 1)
        self.states, self.time = now, self.time + 1
        self.lengths[agents] += 1
        self.totals[agents] += rewards[agents]
        for i in np.flatnonzero(ended).tolist():
            self.episodes.append(Episode(i, self.time, self.lengths[i], self.totals[i], terminated[i]))
            self.lengths[i] = self.totals[i] = 0
        return len(agents), int((self.lengths[agents] % team.protocol.stages == 0).sum())
