"""What a report says about one posterior, as plain arrays that no longer need the prior's function."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ..inference.draws import sampled_sites
from ..ppl.mixtures import CANDIDATE
from ..spec.experience import Experience
from ..spec.mdp_spec import MDPSpec
from .groups import borrowing
from .marginals import PosteriorParticles
from .predictive import predictive_checks

_LEVELS = [0.05, 0.5, 0.95]
_FAINTEST = 0.05
_MOST_ARROWS = 6


def summarise_posterior(
    posterior: PosteriorParticles, experience: Experience, rng: np.random.Generator
) -> dict[str, xr.Dataset]:
    return {
        "checks": predictive_checks(posterior, experience, rng),
        "narrowing": sd_ratio([posterior], rng),
        "estimates": estimates(posterior, rng),
        "pairs": by_pair(posterior, rng),
        "arrows": graph_edges(posterior.model.space, posterior.mean_rows()),
    } | ({"borrowing": borrowing(posterior, experience.space, rng)} if experience.space.groups else {})


def estimates(posterior: PosteriorParticles, rng: np.random.Generator) -> xr.Dataset:
    """Quantiles, before and after the experience, of each entry of the sites that are not exact."""
    model, _, positions = posterior
    if not model.latents:
        return xr.Dataset()
    before = posterior.before_data(len(positions), rng).positions
    sites = [sampled_sites(model.latents, each) for each in (before, positions)]
    sites = [{name: 1.0 * value for name, value in each.items() if CANDIDATE not in name} for each in sites]
    values = [np.quantile(np.hstack(list(each.values())), _LEVELS, axis=0) for each in sites]
    names = [name for name, value in sites[0].items() for _ in range(value.shape[1])]
    labels = {"belief": ["prior", "posterior"], "level": _LEVELS} | _entries(names)
    return xr.Dataset({"value": (("belief", "level", "parameter"), values)}, labels)


def by_pair(posterior: PosteriorParticles, rng: np.random.Generator) -> xr.Dataset:
    """The spread of rows and the quantiles of mean rewards, at pairs from the busiest to the least visited."""
    space, visits = posterior.model.space, np.ravel(posterior.statistics.visits)
    playable = np.flatnonzero(space.playable)
    ranked = playable[np.argsort(-visits[playable], kind="stable")]
    pairs = ranked[np.linspace(0, len(ranked) - 1, min(len(ranked), posterior.max_pairs)).round().astype(int)]
    drawn = posterior.at(np.resize(pairs, posterior.max_pairs), rng, 4)
    rows, means = drawn.rows[:, : len(pairs)], drawn.means[:, : len(pairs)]
    variables = {
        "visits": ("pair", visits[pairs]),
        "spread": ("pair", np.sqrt((rows - rows[0]).var(0).sum(-1))),
        "reward": (("level", "pair"), np.quantile(means, _LEVELS, axis=0)),
    }
    states, actions = np.divmod(pairs, space.shape[1])
    return xr.Dataset(variables, {"level": _LEVELS, "state": ("pair", states), "action": ("pair", actions)})


def sd_ratio(posteriors: list[PosteriorParticles], rng: np.random.Generator) -> xr.Dataset:
    """Posterior over prior standard deviation, averaged over these posteriors, for each coordinate that NUTS samples.

    The coordinates are unconstrained, so that a positive site does not look learnt merely by being small.
    """
    model = posteriors[0].model
    labels = model.latents.layout.labels[: model.latents.layout.continuous] if model.latents else []
    if not (shown := [i for i, site in enumerate(labels) if CANDIDATE not in site]):
        return xr.Dataset()
    before = posteriors[0].before_data(1024, rng).positions[:, shown].var(0)
    after = np.mean([each.positions[:, shown].var(0, ddof=1) for each in posteriors], 0)
    return xr.Dataset({"ratio": ("parameter", np.sqrt(after / before))}, _entries([labels[i] for i in shown]))


def _entries(sites: list[str]) -> dict[str, Any]:
    """Coordinates that name each entry of a site by its flat index."""
    groups = pd.Series(sites).groupby(sites)
    names = [
        f"{site}[{i}]" if size > 1 else site
        for site, i, size in zip(sites, groups.cumcount(), groups.transform("size"), strict=True)
    ]
    return {"parameter": names, "site": ("parameter", sites)}


def graph_edges(space: MDPSpec, rows: np.ndarray) -> xr.Dataset:
    """Edges to draw, each with its chance under the best action for it. A state with many keeps its two likeliest."""
    s, a, k = np.nonzero((rows >= np.minimum(_FAINTEST, rows.max(-1, keepdims=True))) & space.playable[..., None])
    edges = pd.DataFrame({"source": s, "target": space.support.successors[s, a, k], "chance": rows[s, a, k]})
    edges = edges.query("source != target and chance > 0").sort_values("chance", ascending=False, kind="stable")
    edges = edges.drop_duplicates(["source", "target"])
    of_state = edges.groupby("source")["target"]
    edges = edges[(of_state.transform("size") <= _MOST_ARROWS) | (of_state.cumcount() < 2)]
    return xr.Dataset({name: ("edge", edges[name].to_numpy()) for name in edges})
