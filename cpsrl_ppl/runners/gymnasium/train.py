"""`train`: a team learns a Gymnasium environment through `reset` and `step` alone."""

import functools
import warnings
from dataclasses import dataclass, replace
from typing import Any

import jax
import numpy as np
import pandas as pd
from tqdm import tqdm

from ...planning import finite
from ...planning.world import World
from ...ppl.tracing import PriorFunction
from ...priors import scale_free
from ...runtime.arrays import Array, with_float64
from ...runtime.checks import whole_number
from ...runtime.limits import require_memory
from ...spec.experience import Experience
from ...spec.mdp import MDP
from ...team.protocols import TeamProtocol, checked_protocol
from ...team.ranking import action_gaps
from ...team.strategies import Auto, Strategy, strategy_of
from ..live.coordinator import Coordinator
from .environments import vectorised
from .numbering import Numbering
from .vector import Episode, VectorEnvRunner

_EPISODES = 200
_RECENT = 50  # episodes, whose mean reward the progress bar shows


@dataclass(frozen=True, eq=False)
class Training:
    """What a team learnt."""

    coordinator: Coordinator
    episodes: pd.DataFrame  # a row for each finished episode: its agent, last step, length, reward and termination
    observations: Numbering
    actions: Numbering

    @property
    def prior(self) -> PriorFunction:
        return self.coordinator.prior.traced.function

    @property
    def experience(self) -> Experience:
        return self.coordinator.experience

    @functools.cached_property
    @with_float64
    def policy(self) -> np.ndarray:
        """The best policy for the transitions and rewards that were seen: `[H, S]` if episodic, else `[1, S]`."""
        return np.array(_solve(self.coordinator.protocol, self._seen), int)

    @property
    def curve(self) -> pd.Series:
        """The learning curve: the mean reward of each tenth of the episodes, by the number finished at its end."""
        rewards = self.episodes["reward"].to_numpy(float)
        tenths = [part for part in np.array_split(rewards, 10) if len(part)]
        finished = pd.Index(np.cumsum([len(part) for part in tenths], dtype=int), name="episodes")
        return pd.Series([part.mean() for part in tenths], finished, float, "mean reward")

    def act(self, observation: Any, step: int = 0, mask: Any = None) -> Any:
        """The action of `policy`, as the environment takes it, `step` steps into an episode.

        If an `action_mask` rules that out, it is the best one that the mask allows.
        """
        stage = min(whole_number("step", step, 0), len(self.policy) - 1)
        state = self.observations.indices(observation).item()
        action = self.policy[stage, state]
        if mask is not None and not (flags := self.actions.flags(mask))[action]:
            if not flags.any():
                raise ValueError("the mask allows no action")
            action = np.flatnonzero(flags)[self._gaps[stage, state, flags].argmin()]
        return self.actions.elements(action)

    def __repr__(self) -> str:
        curve = ", ".join(f"{reward:.3g}" for reward in self.curve)
        by_tenth = f", mean reward as they went: {curve}" if curve else ""
        return f"Training({self.experience.visits.sum():,} transitions, {len(self.episodes):,} episodes{by_tenth})"

    @functools.cached_property
    def _seen(self) -> MDP:
        return _as_seen(self.experience, self.coordinator.allowed)

    @functools.cached_property
    @with_float64
    def _gaps(self) -> np.ndarray:
        protocol = self.coordinator.protocol
        return np.asarray(action_gaps(protocol, World.of(self._seen, restarts=protocol.is_continuing))[0])


def train(
    env: Any,
    protocol: TeamProtocol | None = None,
    *,
    agents: int | None = None,
    episodes: int | None = None,
    steps: int | None = None,
    prior: PriorFunction | None = None,
    strategy: str | Strategy = "auto",
    experience: Experience | None = None,
    seed: int = 0,
    progress: bool | None = None,
) -> Training:
    """Let a team learn a Gymnasium environment that has discrete spaces. Ctrl-C returns what it has learnt so far.

    Agents keep to `info["action_mask"]`, or to a list in `info["admissible_actions"]`.

    Args:
        env: an id, a function that makes an environment, an environment, or a vector environment.
        protocol: by default episodic, with the environment's time limit as the horizon, or else 100.
        agents: 8 for an id or a function, 1 for an environment (more get copies), or a vector environment's size.
        episodes, steps: how long an agent plays, on average; give one. By default 200 episodes.
        prior: over the S observations, and perhaps a further state for the end of an episode. By default
            `cp.priors.scale_free`.
        strategy: a name or a `cp.Strategy`.
        experience: to start from, such as that of an earlier training.
        seed: for the team and the environments.
        progress: show a progress bar. By default only on a terminal.
    """
    if episodes is not None and steps is not None:
        raise ValueError("give either episodes= or steps=, not both")
    unit, length = ("episodes", _EPISODES if episodes is None else episodes) if steps is None else ("steps", steps)
    length, seed = whole_number(unit, length), whole_number("seed", seed, 0)
    if protocol is not None and checked_protocol(protocol).is_continuing and steps is None:
        raise ValueError("the continuing protocol needs steps=")

    with vectorised(env, agents, protocol) as (envs, protocol):
        runner, n = VectorEnvRunner(envs, seed), envs.num_envs
        S, A = runner.observations.size, runner.actions.size
        # Only a continuing team plans through the start of an episode, and so needs to know where that is.
        learns_starts, starts_seen = prior is None and protocol.is_continuing, n
        prior = _default_prior(S, A, runner.starts if learns_starts else None) if prior is None else prior
        strategy = strategy_of(strategy)
        if isinstance(strategy, Auto) and strategy.steps is None:
            strategy = replace(strategy, steps=steps or length * protocol.stages)
        team = Coordinator(prior, protocol, n, seed, strategy=strategy, experience=experience)
        if team.groups:
            raise ValueError(
                "train plays one environment, so its prior must return one MDP: for groups, use cp.Coordinator"
            )
        if team.space.shape not in ((S, A), (S + 1, A)):
            raise ValueError(
                f"the environment has {S} observations and {A} actions, so the prior needs {S} or {S + 1} states and "
                f"{A} actions, not {team.space.shape[0]} and {team.space.shape[1]}"
            )
        done, quiet = 0, None if progress is None else not progress
        try:
            with tqdm(total=n * length, unit=f" {unit}", disable=quiet, delay=0 if progress else 2) as bar:
                while done < n * length:
                    stepped, ended = runner.step(team)
                    if learns_starts and runner.starts.sum() >= 2 * starts_seen:
                        team.change_prior(_default_prior(S, A, runner.starts))
                        starts_seen = runner.starts.sum()
                    done += (count := ended if steps is None else stepped)
                    if ended and runner.episodes and not bar.disable:
                        recent = np.mean([episode.reward for episode in runner.episodes[-_RECENT:]])
                        bar.set_postfix_str(f"recent reward {recent:.3g}", refresh=False)
                    bar.update(count)
        except KeyboardInterrupt:
            warnings.warn(f"training was interrupted after {done:,} {unit} in all", stacklevel=2)
    return Training(team, pd.DataFrame(runner.episodes, columns=Episode._fields), runner.observations, runner.actions)


def _default_prior(observations: int, actions: int, starts: np.ndarray | None) -> PriorFunction:
    """Over the observations, and one terminal state. Episodes begin as often as `starts` says, or else anywhere."""
    require_memory(
        100.0 * min(observations + 1, 10**30) ** 2 * min(actions, 10**30),
        f"the default prior over {observations:,} observations and {actions:,} actions",
        "give a prior that declares its support, or coarsen the spaces",
    )
    playing = np.arange(observations + 1) < observations
    weights = playing if starts is None else np.append(starts, 0)
    return scale_free(observations + 1, actions, initial=weights / weights.sum(), terminal=~playing)


def _as_seen(seen: Experience, offered: np.ndarray) -> MDP:
    """The MDP of the observed frequencies. A state in which nothing was tried pays the worst reward seen."""
    assert seen.rewards is not None
    space, tried = seen.space, seen.visits > 0
    allowed = np.where(tried.any(-1, keepdims=True), tried, offered)
    rows = np.where(tried[..., None], seen.transition_counts, space.support.mask).astype(float)
    rewards = np.where(tried, seen.rewards.mean, seen.rewards.mean.min(initial=0))
    return MDP.assemble(replace(space.nameless(), allowed=allowed), rows, rewards)


@functools.partial(jax.jit, static_argnums=0)
def _solve(protocol: TeamProtocol, mdp: MDP) -> Array:
    """The optimal policy. In an episode, a tiny discount breaks ties in favour of an early reward.

    Without it, a user who always plays the first stage's rule could find it putting the reward off for ever.
    """
    world = World.of(mdp, restarts=protocol.is_continuing)
    if protocol.is_continuing:
        return protocol.solve(world)[0]
    return finite.solve(replace(world, scale=world.scale * (1 - 1e-12)), protocol.stages)[0]
