"""From what a user gives `train`, to a vector environment in which each agent has an environment of its own."""

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from ...runtime.checks import whole_number
from ...runtime.extras import require
from ...spec.toy_text import layers
from ...team.protocols import Episodic, TeamProtocol

_AGENTS = 8
_HORIZON = 100


@contextlib.contextmanager
def vectorised(env: Any, agents: int | None, protocol: TeamProtocol | None) -> Iterator[tuple[Any, TeamProtocol]]:
    """A vector environment and the protocol to play it by. Environments that are made here are closed here."""
    gymnasium = require("gymnasium", extra="gymnasium")
    agents = None if agents is None else whole_number("agents", agents)
    if isinstance(env, gymnasium.vector.VectorEnv):
        if agents not in (None, env.num_envs):
            raise ValueError(f"agents is {agents}, but the vector environment holds {env.num_envs}")
        if not _are_distinct(getattr(env.unwrapped, "envs", ())):
            raise ValueError("the vector environment holds the same environment twice: make one for each agent")
        if autoreset_mode(env) == "SAME_STEP" and _reuses_its_observation(env.unwrapped):
            raise ValueError(
                "the environment writes each observation into the same array, so in SameStep autoreset mode the reset "
                "overwrites an episode's last one: use another mode, or return a copy"
            )
        yield env, protocol or Episodic(_vector_time_limit(env) or _HORIZON)
        return
    with contextlib.ExitStack() as made:
        if isinstance(env, gymnasium.Env):
            copies = [env, *(made.enter_context(_copy(env)) for _ in range(1, agents or 1))]
        else:
            copies = [_make(gymnasium, env) for _ in range(agents or _AGENTS)]
            is_own = _are_distinct(copies)  # if not, the function hands out an environment that the user keeps
            copies = [made.enter_context(each if is_own else _copy(each)) for each in copies]
        protocol = protocol or Episodic(max(_time_limit(each) or _HORIZON for each in copies))
        if isinstance(protocol, Episodic):
            copies = [gymnasium.wrappers.TimeLimit(each, protocol.horizon) for each in copies]
        # This mode reads an episode's last observation before the reset, which may write over the same buffer.
        makers = [lambda each=each: each for each in copies]
        yield gymnasium.vector.SyncVectorEnv(makers, autoreset_mode="Disabled"), protocol


def autoreset_mode(envs: Any) -> str:
    """The attribute is surer than the metadata, which some releases of Gymnasium share between vector environments."""
    modes = require("gymnasium.vector", extra="gymnasium").AutoresetMode
    mode = getattr(envs.unwrapped, "autoreset_mode", None) or envs.metadata.get("autoreset_mode", modes.NEXT_STEP)
    return modes(mode).name


def _reuses_its_observation(envs: Any) -> bool:
    if not hasattr(envs, "env_fns"):
        return False
    with contextlib.nullcontext(envs.envs[0]) if hasattr(envs, "envs") else envs.env_fns[0]() as env:
        first, second = env.reset()[0], env.reset()[0]
    parts = zip(jax.tree.leaves(first), jax.tree.leaves(second), strict=True)
    return (isinstance(first, dict | list) and first is second) or any(np.shares_memory(*pair) for pair in parts)


def _are_distinct(envs: Any) -> bool:
    return len({id(each.unwrapped) for each in envs}) == len(envs)


def _copy(env: Any) -> Any:
    try:
        return copy.deepcopy(env)
    except Exception as error:
        raise ValueError(
            f"the agents cannot share one environment, and {env} cannot be copied ({error}): "
            "give a function that makes a new one each time"
        ) from error


def _time_limit(env: Any) -> int | None:
    """The shortest among its wrappers, or else the one in its spec."""
    limits = [limit for layer in layers(env) if (limit := vars(layer).get("_max_episode_steps"))]
    return min(limits, default=None) or getattr(env.spec, "max_episode_steps", None)


def _vector_time_limit(envs: Any) -> int | None:
    inner = envs.unwrapped
    if hasattr(inner, "envs"):
        return max(_time_limit(each) or _HORIZON for each in inner.envs)
    if not hasattr(inner, "call"):
        return getattr(inner, "max_episode_steps", None) or getattr(envs.spec, "max_episode_steps", None)
    # The environments are in other processes, where asking for a missing attribute would end them.
    if all(inner.call("has_wrapper_attr", "_max_episode_steps")):
        return max(inner.call("get_wrapper_attr", "_max_episode_steps"))
    return getattr(inner.get_attr("spec")[0], "max_episode_steps", None)


def _make(gymnasium: Any, source: Any) -> Any:
    try:
        env = gymnasium.make(source) if isinstance(source, str) else source() if callable(source) else source
    except gymnasium.error.Error as error:
        raise ValueError(f"Gymnasium cannot make {source!r}: {error}") from None
    if not isinstance(env, gymnasium.Env):
        raise TypeError(f"env must be a Gymnasium environment, its id, or a function that makes one, not {source!r}")
    return env
