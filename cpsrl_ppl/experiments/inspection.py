"""From a run's snapshots to the measurements that its report needs, and to the priors that its agents held."""

from dataclasses import replace

import numpy as np
import xarray as xr
from numpyro.handlers import substitute

from ..core.runtime import to_host, x64
from ..core.space import Space
from ..drivers.truth import draw_from
from ..inference.examination import arrows, narrowing
from ..inference.predictive import predictive_checks
from ..inference.prior import Prior, analyse
from .contraction import belief_at, contraction, truth_of
from .study import Outcome, Study, Task


@x64
def inspect(study: Study, outcomes: dict[Task, Outcome]) -> dict[str, xr.Dataset]:
    """All but the contraction describe the end of the first strategy's largest team."""
    strategy, rng = next(iter(study.strategies)), np.random.default_rng([study.seed, 3])
    largest = [outcomes[Task(strategy, max(study.agents), r)] for r in range(min(study.inspected, study.replications))]
    beliefs, truth = [belief_at(study, each, each.snapshots[-1]) for each in largest], truth_of(study, largest[0])
    narrowed = narrowing(beliefs, rng)
    if narrowed:
        narrowed = narrowed.isel(parameter=np.isin(narrowed["site"], study.prior.routing.taking("nuts")))
    return {
        "contraction": contraction(study, outcomes),
        "checks": predictive_checks(beliefs[0], beliefs[0].experience, rng),
        "narrowing": narrowed,
        "arrows": arrows(truth.space, truth.rows),
    }


@x64
def prior_as_told(prior: Prior, space: Space, seed: int, replication: int) -> Prior:
    """With the names and the start of a run's `space`, and with any known rewards at this replication's truth."""
    if known := prior.routing.taking("known"):
        assert prior.model.latents is not None
        values = to_host(prior.model.latents.at(draw_from(prior, seed, replication).position).values)
        told = substitute(prior.function, {name: values[name] for name in known})
        prior = analyse(lambda: told(), "auto" if prior.routing.roles else "nuts")
    return replace(
        prior,
        model=replace(prior.model, space=replace(prior.model.space, initial=space.initial, allowed=space.allowed)),
        space=replace(space, support=prior.space.support),
    )
