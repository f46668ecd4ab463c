"""How fast the posterior narrows, whether it narrows onto the truth, and where it does not narrow."""

import numpy as np
import pandas as pd
import scipy.special
import xarray as xr

from ..analysis.contraction import COVERAGE, UNVISITED
from ..analysis.scaling import fitted_exponent
from ..results.run import Run
from .results import Result, checked, measured

UNIDENTIFIED = 0.6  # two sites that are known only through their sum each keep 1/√2 of their spread
_FALSE_ALARM = 0.002
_LATE_CHECKPOINTS = 3


def contraction(run: Run) -> xr.Dataset:
    """`spread`, `error` and `coverage` of each quantity, by team size, replication and checkpoint."""
    return measured(checked(run, Run), "contraction").sortby("agents")


def exponents(run: Run) -> pd.DataFrame:
    """The slope of log spread against log n at the end, and against log time over the largest team's last checkpoints.

    Theory gives -1/2 for both, once the data outweigh the prior.
    """
    data = contraction(run).drop_sel(quantity=UNVISITED, errors="ignore")
    rows = {}
    for name in data["quantity"].values:
        one = data.sel(quantity=name)
        late = one.isel(agents=-1, step=slice(-_LATE_CHECKPOINTS, None))
        late = late.isel(step=(late["seen"].mean("replication") > 0).values)
        rows[name] = (
            *fitted_exponent(one["agents"].values, one["spread"].isel(step=-1).values),
            *fitted_exponent(late["seen"].mean("replication").values, late["spread"].values.T),
        )
    columns = ["against_n", "against_n_se", "against_time", "against_time_se"]
    return pd.DataFrame(rows.values(), pd.Index(rows, name="quantity"), columns)


def coverage(run: Run) -> pd.DataFrame:
    """How often central 90% intervals held the truth, over all team sizes and checkpoints.

    A replication's intervals can all miss together, so the flag counts each replication as a single interval.
    """
    shares = contraction(run)["coverage"].to_series().groupby(["quantity", "replication"], sort=False).mean()
    table = shares.groupby("quantity", sort=False).agg(coverage="mean", se="sem", replications="count")
    table = table[table["replications"] > 0]
    least = np.ceil(scipy.special.bdtrik(_FALSE_ALARM, table["replications"], COVERAGE)) - 1  # a binomial quantile
    return table.assign(flagged=table["coverage"] <= least / table["replications"])


def identification(result: Result) -> pd.DataFrame:
    """For each parameter that NUTS samples, the share of its prior spread that remains; for a run, at its largest n."""
    data = measured(result, "narrowing")
    if not data:
        return pd.DataFrame({"site": [], "ratio": [], "identified": np.zeros(0, bool)}).rename_axis("parameter")
    table = data.to_dataframe()[["site", "ratio"]]
    return table.assign(identified=table["ratio"] < UNIDENTIFIED)
