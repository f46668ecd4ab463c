"""Telling whether saved work belongs to this prior and this strategy.

Priors are compared by numbers that do not depend on how they are written, or on how JAX compiles them.
"""

import contextlib
import dataclasses
import json
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpyro.distributions import Distribution

from ..beliefs.fixed import probed
from ..inference.latents import Latents
from ..inference.prior import CompiledPrior, compile_traced
from ..ppl.tracing import PriorFunction, TracedPrior, trace
from ..priors import dirichlet
from ..priors.fitted import Fitted, is_scale_free
from ..runtime.arrays import with_float64
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..storage.archive import Arrays, nested
from ..team.protocols import TeamProtocol
from ..team.strategies import NAMED
from ..team.strategies.base import Strategy

_PROBES = 3
_TOLERANCE = 1e-6  # admits constants that were computed in float32


@with_float64
def fingerprint(prior: CompiledPrior) -> Arrays:
    """The space, the fixed beliefs, and the density and the other beliefs at a few fixed positions."""
    model, parts = prior.model, {}
    for part in ("transitions", "rewards"):
        if belief := getattr(model, part):
            parts[part] = belief.parameters()
    for i, position in enumerate(_probes(model.latents) if model.latents else ()):
        assert model.latents is not None
        point = model.latents.at(position)
        parts[f"density/{i}"] = point.log_prior + point.log_discrete + point.log_factor
        for part in ("transitions", "rewards"):
            if belief := getattr(point, part):
                parts[f"{part}/{i}"] = belief.parameters()
    names = {"state names": repr(prior.space.member.states), "action names": repr(prior.space.actions)}
    if prior.space.groups:
        names["group names"] = repr(list(prior.space.group_labels))
    return nested(**_known(model.space), **parts, **names)


@with_float64
def mdp_fingerprint(mdp: MDP) -> Arrays:
    paid = mdp.reward_model
    rewards = probed(paid, mdp.reward_shape) if isinstance(paid, Distribution) else {"table": paid}
    return nested(**_known(mdp.space), transitions=mdp.rows, rewards=rewards)


def as_saved(prior: TracedPrior, forms: Sequence[str], settings: dict[str, Any], saved: Arrays) -> CompiledPrior:
    """The prior by a file's routes, and in the form that the file's fingerprint shows.

    In format 1, some sites had other coordinates, and no prior fitted its scales.
    """
    compiled = compile_traced(prior, forms)
    function = prior.function
    if isinstance(function, Fitted) and not function.is_scale_free and difference(fingerprint(compiled), saved):
        return as_saved(trace(function.start), forms, settings, saved)
    is_fixed = "rewards/gamma_shape" in saved and "rewards/scale_free" not in saved
    if is_scale_free(function) and is_fixed and compiled.space.terminal[-1] and compiled.space.support.is_dense:
        return compile_traced(trace(_as_trained(compiled.space, saved)), forms)
    if settings.get("format_1") and difference(fingerprint(compiled), saved):
        with contextlib.suppress(ValueError):  # it is some other prior, which the caller will report
            return compile_traced(trace(prior.function, format_1=True), forms)
    return compiled


def _as_trained(space: MDPSpec, saved: Arrays) -> PriorFunction:
    """The default prior of `train` in format 1, with the scales that it had come to."""
    scales = {"reward_scale": saved["rewards/mean_precision"].max() ** -0.5, "noise": saved["rewards/noise"].max()}
    known = {"initial": space.initial, "terminal": space.terminal}
    S, A = space.shape
    return dirichlet(S, A, saved["transitions/concentration"].max(), "normal-gamma", **scales, **known)


def difference(ours: Arrays, theirs: Arrays) -> str | None:
    """The first part in which two fingerprints differ."""
    for name in ours | theirs:
        if name not in ours or name not in theirs or not _close(name, ours[name], theirs[name]):
            return name.partition("/")[0]
    return None


def describe_protocol(protocol: TeamProtocol) -> dict[str, Any]:
    return {"name": type(protocol).__name__, "options": dataclasses.asdict(protocol)}


def describe_strategy(strategy: Strategy) -> dict[str, Any]:
    """A strategy's name and options as they read back from JSON, and its class unless it is one of `NAMED`."""
    kind = type(strategy)
    own_class = None if NAMED.get(strategy.name) is kind else [kind.__module__, kind.__qualname__]
    about = {"name": strategy.name, "class": own_class, "options": dataclasses.asdict(strategy)}
    return json.loads(json.dumps(about, default=_plain))


def is_described(strategy: Strategy, saved: dict[str, Any]) -> bool:
    """Whether this is the strategy that was saved. Format 1 recorded no class, so there any class will do."""
    ours = describe_strategy(strategy)
    own, theirs = ours["class"], saved.get("class", ours["class"])
    if own and theirs and "__main__" in (own[0], theirs[0]):  # one program runs the file that the other imports
        own, theirs = own[1], theirs[1]
    return (ours["name"], ours["options"], own) == (saved["name"], saved["options"], theirs)


def in_words(saved: dict[str, Any]) -> str:
    """A described strategy, for an error message."""
    own_class = f" of class {'.'.join(saved['class'])}" if saved.get("class") else ""
    return f"strategy {saved['name']!r}{own_class} with options {saved['options']}"


def _probes(latents: Latents) -> np.ndarray:
    """Fixed positions. Among them they hold every joint value of the enumerated sites."""
    layout = latents.layout
    count = max(_PROBES, len(layout.strata))
    positions = np.sin(np.arange(1, layout.size + 1) * (np.arange(count)[:, None] % _PROBES + 1.0) ** 2)
    low, high = layout.bounds
    positions[:, layout.continuous :] = np.clip(np.round(2 * positions[:, layout.continuous :]), low, high)
    positions[:, layout.enumerated] = np.resize(layout.strata, (count, layout.strata.shape[1]))
    return positions


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else getattr(value, "__qualname__", repr(value))


def _close(name: str, ours: np.ndarray, theirs: np.ndarray) -> bool:
    if name.endswith("/density") and len(ours) == len(theirs):
        ours, theirs = np.broadcast_arrays(ours, theirs)
        inside = np.isfinite(ours) & np.isfinite(theirs)  # outside its support, a density's formula gives any number
        ours, theirs = ours[inside], theirs[inside]
    if ours.shape == theirs.shape and ours.dtype.kind == theirs.dtype.kind == "f":
        return np.allclose(ours, theirs, rtol=_TOLERANCE, atol=0, equal_nan=True)
    return np.array_equal(ours, theirs)


def _known(space: MDPSpec) -> dict[str, Any]:
    return {
        "number of states or actions": np.array(space.shape),
        "possible transitions": np.where(space.support.mask, space.support.successors, -1).astype(np.int32),
        "start distribution": space.initial,
        "allowed actions": space.allowed,
        "terminal states": space.terminal,
    }
