"""A posterior in the layout that ArviZ reads, built without importing it."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import xarray as xr
from jax import lax
from numpyro.distributions import Distribution

from ..inference.draws import Draws, site_values
from ..inference.prior import CompiledPrior
from ..runtime.arrays import Array, to_host
from ..runtime.streams import Stream, key_from, key_words
from ..spec.experience import Experience
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.rewards import log_prob_at, sample_at

CHAINS = 4


class Observed(NamedTuple):
    """Single transitions and single rewards: all of them, or a random subset that is the same under every prior."""

    states: np.ndarray
    actions: np.ndarray
    slots: np.ndarray
    next_states: np.ndarray
    paid_pairs: np.ndarray  # flat indices
    rewards: np.ndarray

    @classmethod
    def of(cls, experience: Experience, most: int, with_rewards: bool) -> "Observed":
        def subset(size: int) -> np.ndarray:
            return np.sort(Stream.OBSERVED_SUBSET.generator(0).choice(size, min(size, most), replace=False))

        s, a, k = np.nonzero(experience.transition_counts)
        ends = np.cumsum(experience.transition_counts[s, a, k])
        cells = np.searchsorted(ends, subset(int(ends[-1]) if len(ends) else 0), side="right")
        moves = s[cells], a[cells], k[cells], experience.space.support.successors[s, a, k][cells]
        if not (with_rewards and (kept := experience.raw_rewards)):
            return cls(*moves, np.zeros(0, int), np.zeros(0))
        chosen = subset(int(kept.size))
        return cls(*moves, kept.pairs[chosen], kept.values[chosen])


def datatree(
    prior: CompiledPrior,
    posterior: Draws,
    before: Draws,
    observed: Observed,
    stats: dict[str, np.ndarray],
    rng: np.random.Generator,
) -> xr.DataTree:
    """The groups that ArviZ reads. Their variable `y` holds the transitions, as next states, and then the rewards."""
    space, A = prior.named, prior.space.shape[1]
    groups = {
        "posterior": _sites(prior, site_values(prior, posterior)),
        "prior": _sites(prior, site_values(prior, before)),
        "sample_stats": _sites(prior, stats),
    }
    if len(values := np.concatenate([observed.next_states, observed.rewards])):
        states, actions = np.concatenate([[observed.states, observed.actions], np.divmod(observed.paid_pairs, A)], 1)
        about = {
            "kind": np.repeat(["transition", "reward"], [len(observed.states), len(observed.rewards)]),
            "from_state": labels(space.states)[states],
            "with_action": labels(space.actions)[actions],
        }
        coords = {"observation": range(len(values))} | {name: ("observation", x) for name, x in about.items()}
        log_likelihood, replayed = _replay(posterior.mdps, observed, rng)
        tables = {
            "log_likelihood": log_likelihood,
            "posterior_predictive": replayed,
            "prior_predictive": _replay(before.mdps, observed, rng)[1],
        }
        groups |= {name: _chains({"y": (("observation",), x)}).assign_coords(coords) for name, x in tables.items()}
        groups["observed_data"] = xr.Dataset({"y": ("observation", values)}, coords)
    tree = xr.DataTree.from_dict(groups)
    tree.attrs.update(route=prior.routing.route, nuts_sites=prior.routing.taking("nuts"))
    return tree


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
    (S, A, K), space = prior.traced.spec.support.shape, prior.space
    known: dict[Any, tuple[str, ...]] = {(S,): ("state",), (A,): ("action",)} if S != A else {}
    known |= {(S, A): ("state", "action"), (S, A, K): ("state", "action", "successor")}
    known |= {(S, A, S): ("state", "action", "next_state")}
    known = {shape: dims for shape, dims in known.items() if not values.keys() & set(dims)}
    data = _chains(
        {
            name: (known.get(x.shape[1:], tuple(f"{name}_dim_{i}" for i in range(x.ndim - 1))), x)
            for name, x in values.items()
        }
    )
    names = {"state": space.states, "action": space.actions, "next_state": space.states}
    return data.assign_coords({dim: labels(names[dim]) for dim in names if dim in data.dims})


def _replay(mdps: MDP, observed: Observed, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The log likelihood of each observation under each MDP, and a fresh observation in its place."""
    space: MDPSpec = mdps.space
    where, count = (observed.states, observed.actions), len(observed.states)
    slots = np.empty((len(mdps), count), int)
    for chosen, rows in zip(slots, mdps.rows, strict=True):
        cumulative = rows[where].cumsum(-1)
        chosen[:] = (cumulative < rng.random((count, 1)) * cumulative[:, -1:]).sum(-1)
    parts = [(np.log(mdps.rows[:, *where, observed.slots].clip(1e-300)), space.support.successors[*where, slots])]
    if len(observed.rewards):
        keys = key_from(key_words(rng, len(mdps)))
        parts.append(
            to_host(_replay_rewards(mdps.reward_model, space.allowed, keys, observed.paid_pairs, observed.rewards))
        )
    log_likelihood, replayed = (np.concatenate(part, 1) for part in zip(*parts, strict=True))
    return log_likelihood, replayed.astype(float)


@jax.jit
def _replay_rewards(batch: Distribution, pairs_like: Array, keys: Array, pairs: Array, rewards: Array) -> Any:
    shape = (len(keys), *pairs_like.shape)

    def replay(inputs: tuple[Array, Array]) -> tuple[Array, Array]:
        key, index = inputs[0], inputs[1] * pairs_like.size + pairs
        return log_prob_at(batch, shape, index, rewards), sample_at(batch, shape, key, index)

    return lax.map(replay, (keys, jnp.arange(len(keys))))
