"""Telling whether a checkpoint belongs to this prior, by numbers that do not depend on how JAX compiles it."""

import dataclasses
import json
import warnings
from typing import Any

import jax
import numpy as np
from numpyro.distributions import Distribution

from ..core.checkpoint import Arrays, flattened
from ..core.mdp import MDP
from ..core.rewards import mean_of
from ..core.runtime import x64
from ..core.space import Space
from ..inference.prior import Prior
from ..team.protocols import Protocol
from ..team.strategies import Strategy

_PROBES = 3
_TOLERANCE = 1e-6  # admits constants that were computed in float32


@x64
def fingerprint(prior: Prior) -> Arrays:
    """The space, the fixed hyperparameters, and what the prior gives at a few fixed values of its other sites."""
    model = prior.model
    parts = {"transitions": model.rows, "rewards": model.rewards}
    for i in range(_PROBES if model.latents else 0):
        assert model.latents is not None
        point = model.latents.at(np.sin(np.arange(1, model.dimension + 1) * (i + 1.0) ** 2))
        parts[f"density/{i}"] = point.log_prior + point.log_factor
        parts[f"transitions/{i}"] = None if model.rows else point.rows
        parts[f"rewards/{i}"] = None if model.rewards else point.rewards
    names = {"state names": repr(prior.space.states), "action names": repr(prior.space.actions)}
    return _numbers(model.space, parts) | flattened(names)


@x64
def mdp_fingerprint(mdp: MDP) -> Arrays:
    return _numbers(mdp.space, {"transitions": mdp.rows, "rewards": mdp.payoffs})


def difference(ours: Arrays, theirs: Arrays) -> str | None:
    """The first part in which two fingerprints differ."""
    for name in ours | theirs:
        a, b = ours.get(name), theirs.get(name)
        if a is None or b is None or a.shape != b.shape or not _close(a, b):
            return name.partition("/")[0]
    return None


def described(choice: Protocol | Strategy) -> dict[str, Any]:
    """A protocol or strategy as it reads back from JSON."""
    name = getattr(choice, "name", type(choice).__name__)
    return json.loads(json.dumps({"name": name, "options": dataclasses.asdict(choice)}, default=_plain))


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__qualname__", repr(value))


def _close(a: np.ndarray, b: np.ndarray) -> bool:
    if a.dtype.kind == b.dtype.kind == "f":
        return np.allclose(a, b, rtol=_TOLERANCE, atol=0, equal_nan=True)
    return np.array_equal(a, b)


def _numbers(space: Space, parts: dict[str, Any]) -> Arrays:
    def probed(node: Any) -> Any:
        if not isinstance(node, Distribution):
            return node
        values = np.array([0, 1, 2] if node.is_discrete else [-1.3, 0.3, 0.8, 2.9])[:, None, None]
        with warnings.catch_warnings(action="ignore"):  # some of them lie outside the support
            return {"mean": mean_of(node, space.shape), "density": node.log_prob(values)}

    known = {
        "number of states or actions": np.array(space.shape),
        "possible transitions": np.where(space.support.mask, space.support.successors, -1).astype(np.int32),
        "start distribution": space.initial,
        "allowed actions": space.allowed,
        "terminal states": space.terminal,
    }
    tables = jax.tree.map(probed, parts, is_leaf=lambda node: isinstance(node, Distribution))
    return known | {name: array for name, array in flattened(tables).items() if array.dtype.kind != "U"}
