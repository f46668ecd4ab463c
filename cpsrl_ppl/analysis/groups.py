"""What groups learn from each other."""

from dataclasses import replace

import jax
import numpy as np
import xarray as xr

from ..ppl.mixtures import CANDIDATE
from ..sampling import sampler_for
from ..spec.mdp_spec import MDPSpec
from ..spec.statistics import RawRewards, Statistics
from .datatree import labels
from .marginals import DRAWS, Marginals, PosteriorParticles

_BLOCKS = 4
_CELLS = 2**15  # that are drawn, in all the groups that are measured
_SIZES = 6


def borrowing(posterior: PosteriorParticles, space: MDPSpec, rng: np.random.Generator) -> xr.Dataset:
    """For each group, the share of what is known of its rows and its rewards that its own steps do not explain.

    A belief is *worth* the number of steps whose mean would be as precise: the variance of one step over that of the
    belief. A conjugate belief gains exactly one for each step at its pair, so any further gain is borrowed.
    Of many groups, a selection from the busiest to the least busy is measured.
    """
    visits, own = posterior.statistics.visits.reshape(space.group_count, -1), _own_pairs(space, rng)
    ranked = np.argsort(-visits.sum(-1), kind="stable")
    count = min(len(ranked), max(_CELLS // (len(own) * space.member_shape[2]), 2))
    groups = np.sort(ranked[np.linspace(0, len(ranked) - 1, count).round().astype(int)])
    pairs, seed = np.add.outer(groups * visits.shape[1], own), rng.integers(2**32)
    # The same random numbers serve both beliefs, so that most of their noise cancels.
    before, after = (
        _worth(belief.at(pairs.ravel(), np.random.default_rng(seed), _BLOCKS))
        for belief in (posterior.before_data(_BLOCKS * DRAWS, rng), posterior)
    )
    variables = {"steps": ("group", visits[groups].sum(-1))}
    for part in after:
        with np.errstate(invalid="ignore"):  # what is known is worth infinitely many steps, before and after
            gain = (after[part] - before[part]).reshape(pairs.shape)
        steps = np.where(np.isfinite(gain), visits.ravel()[pairs], 0).sum(-1)
        borrowed = np.maximum(np.where(np.isfinite(gain), gain, 0).sum(-1) - steps, 0)
        share = np.where(np.isfinite(gain).any(-1), borrowed / np.maximum(borrowed + steps, 1), np.nan)
        variables[part] = "group", share
    return xr.Dataset(variables, {"group": labels(space.group_labels)[groups]})


def spread_by_groups(posterior: PosteriorParticles, space: MDPSpec, rng: np.random.Generator) -> xr.DataArray:
    """Posterior standard deviations as the groups' data are added: of each shared site, and of the first group's MDP.

    Sites are in unconstrained coordinates. The group's rows and mean rewards are weighted by its visits.
    """
    model, seen, _ = posterior
    visits, own = seen.visits.reshape(space.group_count, -1), _own_pairs(space, rng)
    if not len(with_data := np.flatnonzero(visits.any(-1))):
        raise ValueError("no group has any experience")
    first, sizes = with_data[0], np.unique(np.geomspace(1, len(with_data), _SIZES).round().astype(int))
    sampler, weights, found = sampler_for(model), visits[first, own] + 1e-9, []
    state = sampler.init(model, seen, rng)
    for size in sizes:
        part = model.trimmed(_of_states_below(seen, (with_data[size - 1] + 1) * space.member_shape[0]), seen.capacity)
        refit = sampler.update(model, state, part, _BLOCKS * DRAWS, rng)
        drawn = PosteriorParticles(model, part, refit.positions).at(first * visits.shape[1] + own, rng, _BLOCKS)
        variances = {f"site {name}": refit.positions[:, at].var(0).mean() for name, at in _shared_sites(posterior)}
        for name, table in (("rows", drawn.rows), ("rewards", drawn.means[..., None])):
            variances[f"own {name}"] = np.average((table - table[0]).var(0).sum(-1), weights=weights)
        state = refit.state
        found.append(variances)
    coords = {"groups": sizes, "quantity": list(found[0])}
    spread = xr.DataArray(np.sqrt([list(each.values()) for each in found]), coords, name="spread")
    return spread.isel(quantity=spread.any("groups").values)


def _own_pairs(space: MDPSpec, rng: np.random.Generator) -> np.ndarray:
    """Flat indices of one group's playable pairs, or of a sample if they are many."""
    playable = np.flatnonzero(space.member.playable)
    return np.sort(rng.permutation(playable)[: max(_CELLS // (2 * space.member_shape[2]), 1)])


def _worth(drawn: Marginals) -> dict[str, np.ndarray]:
    """At each pair. It is not finite where the belief is certain."""
    with np.errstate(all="ignore"):
        noise = np.nan if drawn.paid is None else ((drawn.paid - drawn.means[:, None]) ** 2).mean((0, 1))
        return {
            "rows": (drawn.rows * (1 - drawn.rows)).sum(-1).mean(0) / (drawn.rows - drawn.rows[0]).var(0).sum(-1),
            "rewards": noise / (drawn.means - drawn.means[0]).var(0),
        }


def _shared_sites(posterior: PosteriorParticles) -> list[tuple[str, slice]]:
    """The sampled sites that have no axis of groups, and their places in a position."""
    latents, space = posterior.model.latents, posterior.model.space
    if latents is None:
        return []
    S, A, K = space.member_shape
    return [
        (name, latents.layout.slices[name])
        for name, site in latents.layout.sites
        if CANDIDATE not in name
        and 0 not in site.coordinate_shape
        and (site.shape[:1] != (space.groups,) or site.shape in ((S, A), (S, A, K), (S, A, S)))
    ]


def _of_states_below(seen: Statistics, stop: int) -> Statistics:
    tables = jax.tree.map(np.array, replace(seen, raw_rewards=None))
    for table in jax.tree.leaves(tables):
        table[stop:] = 0
    if seen.raw_rewards is None:
        return tables
    columns = seen.raw_rewards.used
    kept = jax.tree.map(lambda column: column[columns[0] < stop * seen.visits.shape[1]], columns)
    return replace(tables, raw_rewards=RawRewards.of(*kept))
