"""Reading the transition table that Gymnasium's toy-text environments publish."""

import warnings
from typing import Any

import numpy as np

from ..runtime.extras import require
from .endings import mark_terminal
from .support import Support

# Gymnasium's own wrappers that override `step` or `reset`, and change nothing that a model holds.
_HARMLESS = (
    "OrderEnforcing",
    "PassiveEnvChecker",
    "TimeLimit",
    "RecordEpisodeStatistics",
    "RecordVideo",
    "RenderCollection",
    "HumanRendering",
)


def layers(env: Any) -> list[Any]:
    """An environment's wrappers from the outside in, and then itself."""
    return [env] if env is getattr(env, "unwrapped", env) else [env, *layers(env.env)]


def _leaves_steps_alone(wrapper: Any) -> bool:
    gymnasium = require("gymnasium", extra="gymnasium")
    kinds = gymnasium.Wrapper, *(getattr(gymnasium.wrappers, name) for name in _HARMLESS)
    methods = [getattr(getattr(wrapper, name), "__func__", None) for name in ("step", "reset")]
    return any(methods == [kind.step, kind.reset] for kind in kinds)


def read_model(env: Any) -> dict[str, Any]:
    """Arguments for `MDP`, from `P[state][action] = [(probability, next state, reward, terminated), ...]`."""
    if isinstance(env, str):
        gymnasium = require("gymnasium", extra="gymnasium")
        try:
            env = gymnasium.make(env)
        except gymnasium.error.Error as error:
            raise ValueError(f"Gymnasium cannot make {env!r}: {error}") from None
    inner = getattr(env, "unwrapped", env)
    if not hasattr(inner, "P") or not hasattr(inner, "initial_state_distrib"):
        raise ValueError(f"{env} does not publish its model as `P` and `initial_state_distrib`")
    for layer in layers(env)[:-1]:
        if not _leaves_steps_alone(layer):
            raise ValueError(
                f"the wrapper {type(layer).__name__} may change rewards, observations or actions, which the published "
                "model does not show. Pass env.unwrapped for the model without it, or learn with it by cp.train"
            )
    ready: Any = [kind for kind in type(inner).__mro__ if kind.__module__.startswith("gymnasium.envs.")]
    if ready and type(inner).step is not ready[0].step:
        warnings.warn(f"{type(inner).__name__} has its own step, which its table P may not show", stacklevel=3)
    if getattr(inner, "fickle_passenger", False):
        raise ValueError("Taxi's fickle passenger is not in its published model: turn that option off")
    S, A, initial = len(inner.P), len(inner.P[0]), np.asarray(inner.initial_state_distrib, float)
    table = np.array([(s, a, *o) for s in range(S) for a in range(A) for o in inner.P[s][a] if o[0] > 0], float)
    state, action, target = table[:, [0, 1, 3]].astype(int).T
    chance, reward, ends = table[:, 2], table[:, 4], table[:, 5].astype(bool)

    import networkx as nx

    # The table also lists steps from states that no episode reaches, so only the reachable ones count as going on.
    graph = nx.DiGraph(zip(state[~ends], target[~ends], strict=True))
    graph.add_edges_from((-1, start) for start in np.flatnonzero(initial))
    target, terminal = mark_terminal(target, ends, np.isin(np.arange(S), list(nx.descendants(graph, -1))))
    initial, S = np.pad(initial, (0, len(terminal) - S)), len(terminal)

    support = Support.from_edges(S, A, (state, action, target))
    cells = (state, action, support.slots(state, action, target))
    rows, paid = np.zeros(support.shape), np.zeros(support.shape)
    np.add.at(rows, cells, chance)
    np.add.at(paid, cells, chance / rows[cells] * reward)
    return {"transitions": rows, "rewards": paid, "initial": initial, "terminal": terminal, "support": support}
