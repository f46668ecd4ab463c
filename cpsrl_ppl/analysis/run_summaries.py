"""From a run's snapshots to the measurements that its report needs."""

import numpy as np
import xarray as xr

from ..runners.sweep.study import Study
from ..runners.sweep.tasks import Outcome, Task
from ..runtime.arrays import with_float64
from ..runtime.streams import Stream
from .contraction import contraction, particles_at
from .groups import borrowing
from .posterior_summaries import graph_edges, sd_ratio
from .predictive import predictive_checks


@with_float64
def summarise_run(study: Study, outcomes: dict[Task, Outcome]) -> dict[str, xr.Dataset]:
    """A report's measurements. All but the contraction are of the first strategy's largest team, at its end."""
    strategy, rng = next(iter(study.strategies)), Stream.RUN_SUMMARIES.generator(study.seed)
    largest = [outcomes[Task(strategy, max(study.agents), r)] for r in sorted({t.replication for t in outcomes})]
    posteriors = [particles_at(study, each, each.snapshots[-1]) for each in largest]
    truth, ratios = study.truth(largest[0].drawn), sd_ratio(posteriors, rng)
    if ratios:
        ratios = ratios.isel(parameter=np.isin(ratios["site"], study.prior.routing.sampled))
    return {
        "contraction": contraction(study, outcomes),
        "checks": predictive_checks(posteriors[0], posteriors[0].statistics, rng),
        "narrowing": ratios,
        "arrows": graph_edges(truth.space, truth.rows),
    } | ({"borrowing": borrowing(posteriors[0], study.prior.space, rng)} if study.prior.space.groups else {})
