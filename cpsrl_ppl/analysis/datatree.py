"""A posterior in the layout that ArviZ reads, built without importing it."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..inference.draws import Draws, site_values
from ..inference.prior import CompiledPrior
from .observations import Observed, replay

CHAINS = 4
_GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly over the unit interval


def datatree(
    prior: CompiledPrior,
    posterior: Draws,
    before: Draws,
    observed: Observed,
    stats: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> xr.DataTree:
    """The groups that ArviZ reads. Their variable `y` holds the transitions, as next states, and then the rewards."""
    groups = {
        "posterior": _sites(prior, site_values(prior, posterior)),
        "log_prior": _sites(prior, site_values(prior, posterior, log_prior=True)),
        "prior": _sites(prior, site_values(prior, before)),
        "sample_stats": _sites(prior, stats),
    }
    (moves, paid, numbers), space = observed, prior.named
    if len(numbers):
        about = {
            "kind": np.repeat(["transition", "reward"], [len(moves.states), len(paid.states)]),
            "from_state": labels(space.states)[np.concatenate([moves.states, paid.states])],
            "with_action": labels(space.actions)[np.concatenate([moves.actions, paid.actions])],
        }
        coords = {"observation": numbers} | {name: ("observation", x) for name, x in about.items()}
        log_likelihood, replayed = replay(posterior.mdps, observed, rng)
        tables = {
            "log_likelihood": untied(log_likelihood),
            "posterior_predictive": replayed,
            "prior_predictive": replay(before.mdps, observed, rng)[1],
        }
        groups |= {name: by_observation(x).assign_coords(coords) for name, x in tables.items()}
        values = np.concatenate([moves.next_states, paid.rewards])
        groups["observed_data"] = xr.Dataset({"y": ("observation", values)}, coords)
    tree = xr.DataTree.from_dict(groups)
    moved = prior.routing.taking("nuts") + prior.routing.taking("gibbs")
    sampled = dict.fromkeys(_variable(prior.traced.parts.get(name, name)) for name in moved)
    tree.attrs.update(route=prior.routing.route, nuts_sites=list(sampled))
    return tree


def by_observation(table: np.ndarray) -> xr.Dataset:
    """From `[draws, observations]`."""
    return _chains({"y": (("observation",), table)})


def untied(log_likelihood: np.ndarray) -> np.ndarray:
    """Lowered by up to a part in 10¹⁰. ArviZ's `loo` fails on equal values, which a certain transition would give."""
    spread = np.arange(len(log_likelihood))[:, None] * _GOLDEN % 1
    return log_likelihood - 1e-10 * spread * np.maximum(abs(np.nan_to_num(log_likelihood, neginf=0)), 1)


def labels(names: list[Any]) -> np.ndarray:
    """Names as a coordinate that netCDF can hold: whole numbers as they are, and anything else as text."""
    if all(type(name) is int for name in names):
        return np.array(names)
    texts = [str(name) for name in names]
    return np.array(texts if pd.Index(texts).is_unique else [repr(name) for name in names])


def _chains(variables: dict[str, tuple[tuple[str, ...], np.ndarray]]) -> xr.Dataset:
    data = xr.Dataset(
        {
            name: (("chain", "draw", *dims), x.reshape(CHAINS, len(x) // CHAINS, *x.shape[1:]))
            for name, (dims, x) in variables.items()
        }
    )
    return data.assign_coords({dim: range(size) for dim, size in data.sizes.items()})


def _sites(prior: CompiledPrior, values: dict[str, np.ndarray]) -> xr.Dataset:
    (S, A, K), space, G = prior.traced.spec.member_shape, prior.space.member, prior.space.groups
    values = {_variable(name): value for name, value in values.items()}
    known: dict[Any, tuple[str, ...]] = {(S,): ("state",), (A,): ("action",)} if S != A else {}
    known |= {(S, A): ("state", "action"), (S, A, K): ("state", "action", "successor")}
    known |= {(S, A, S): ("state", "action", "next_state")}
    if G:
        by_group = {(G, *shape): ("group", *dims) for shape, dims in (known | {(): ()}).items()}
        known = {shape: dims for shape, dims in (known | by_group).items() if (shape in known) != (shape in by_group)}
    known = {shape: dims for shape, dims in known.items() if not values.keys() & set(dims)}
    data = _chains(
        {
            name: (known.get(x.shape[1:], tuple(f"{name}_dim_{i}" for i in range(x.ndim - 1))), x)
            for name, x in values.items()
        }
    )
    names = {
        "state": space.states,
        "action": space.actions,
        "next_state": space.states,
        "group": prior.space.group_labels,
    }
    return data.assign_coords({dim: labels(names[dim]) for dim in names if dim in data.dims})


def _variable(site: str) -> str:
    """A tree keeps the slash, which `handlers.scope` puts into names, for its own paths."""
    return site.replace("/", ".")
