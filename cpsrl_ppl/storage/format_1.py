"""Reading checkpoints of format 1, whose arrays were named after the fields of that release's classes."""

import re
from typing import Any

import numpy as np

type _Arrays = dict[str, np.ndarray]

_EXACT_FORMS = ["dirichlet", "normal", "bernoulli"]  # all that it had

# Patterns and their replacements, applied in order.
_PRIOR = [
    (r"^((?:prior|env)/rewards(?:/\d)?)/payoffs$", r"\1/table"),
    (r"^((?:prior|env)/rewards(?:/\d)?)/payoffs/", r"\1/"),
    (r"^(prior/rewards.*)/loc$", r"\1/mean_loc"),
    (r"^(prior/rewards.*)/strength$", r"\1/mean_precision"),
    (r"^(prior/rewards.*)/(shape|rate)$", r"\1/gamma_\2"),
    (r"^(prior/rewards.*)/wins$", r"\1/successes"),
    (r"^(prior/rewards.*)/losses$", r"\1/failures"),
]
_STATISTICS = [
    (r"/tallies$", "/counts"),
    (r"/(rewards|log_rewards)/(count|mean|deviation)$", r"/\1_\2"),
    (r"/observations/pairs$", "/paid_pair"),
    (r"/observations/values$", "/paid"),
    (r"^(history/\d+/snapshots/\d+)/experience/", r"\1/data/"),
]
_COORDINATOR = [
    (r"^fleet/pool/settled/", "experience/"),
    (r"^fleet/team/experience/", "planned_on/"),
    (r"^fleet/team/earlier/", "earlier/"),
    (r"^fleet/team/memories(/|$)", "memory/"),
    (r"^fleet/team/policies$", "policies"),
    (r"^fleet/team/limits$", "clock/visit_limits"),
    (r"^fleet/team/time$", "clock/began"),
    (r"^fleet/team/epochs$", "clock/epoch"),
    (r"^fleet/(?:team/)?(due|renewed)$", r"clock/\1"),
    (r"^fleet/chains/experience/", "sampler/data/"),
    (r"^fleet/chains/step$", "sampler/step_size"),
    (r"^fleet/chains/caution$", "sampler/acceptance_level"),
    (r"^fleet/chains/(?:chains/|metric/)?", "sampler/"),
    (r"^fleet/spares$", "unused_draws"),
    (r"^fleet/latest$", "last_state"),
    (r"^fleet/", ""),
]
_SEED = [
    (r"^memory/rows$", "memory/transitions/gammas"),
    (r"^memory/rewards$", "memory/rewards/gammas"),
    (r"^memory/rewards/0$", "memory/rewards/score"),
    (r"^memory/rewards/1$", "memory/rewards/gamma"),
    (r"^memory/belief/", "unused/"),
]


def migrate(kind: str, settings: dict[str, Any], arrays: _Arrays) -> tuple[dict[str, Any], _Arrays]:
    """The settings and arrays as format 2 has them."""
    if kind == "paused run":  # with no steps played, it is played again
        return settings | {"step": 0}, {}
    arrays = {name: array for name, array in arrays.items() if array.shape or array.item() != "None"}
    for name in arrays.keys() & {"prior/state names", "prior/action names"}:  # NumPy's numbers, inside tuples
        arrays[name] = np.array(re.sub(r"np\.\w+\(('[^']*'|[^()]*)\)", r"\1", arrays[name].item()))
    for name in [name for name in arrays if name.endswith("/observations/size")]:
        for column in ("pairs", "values"):
            arrays[name.removesuffix("size") + column] = arrays[name.removesuffix("size") + column][: arrays[name]]
    if "env/rewards" in arrays:
        arrays["env/rewards/table"] = arrays.pop("env/rewards")
    if kind == "coordinator":
        return _coordinator(settings, _renamed(arrays, _PRIOR))
    if kind == "study":  # it did not record `inference`, but the prior's numbers differ by route
        return settings | {"exact": _EXACT_FORMS, "format_1": True}, _renamed(arrays, _PRIOR)
    return settings, _renamed(arrays, _STATISTICS)


def _coordinator(settings: dict[str, Any], arrays: _Arrays) -> tuple[dict[str, Any], _Arrays]:
    prior = {name: arrays.pop(name) for name in list(arrays) if name.startswith("prior/")}
    memory = {name: arrays.pop(name) for name in list(arrays) if name.startswith("fleet/team/memories")}
    arrays = _renamed(_renamed(arrays, _STATISTICS) | memory, _COORDINATOR) | prior
    if settings["strategy"]["name"] == "seed":
        arrays = _renamed(arrays, _SEED)
    states, actions, rewards, next_states = arrays["pool/waiting"]
    arrays |= {"waiting/indices": np.stack([states, actions, next_states]).astype(np.int64), "waiting/rewards": rewards}
    if settings["protocol"]["options"].get("schedule") == "tsde":
        arrays["clock/deadline"] = arrays["clock/began"] + arrays["team/last_length"] + 1
    else:
        arrays["clock/deadline"] = np.array(np.iinfo(np.int64).max)
    if "sampler/position" in arrays:  # it never searched for modes, and kept no estimate of the evidence
        arrays |= {"sampler/searched_at": np.array(0), "sampler/evidence": np.array([0, np.inf])}
    arrays["clock/time"] = arrays["reported"] // settings["agents"]
    return settings | {"exact": _EXACT_FORMS if settings["inference"] == "auto" else [], "format_1": True}, arrays


def _renamed(arrays: _Arrays, rules: list[tuple[str, str]]) -> _Arrays:
    for pattern, replacement in rules:
        arrays = {re.sub(pattern, replacement, name): array for name, array in arrays.items()}
    return arrays
