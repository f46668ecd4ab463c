"""Whether the sampler worked, and whether the prior suits the data."""

import numpy as np
import pandas as pd
import xarray as xr

from ..results.posterior import Posterior
from ..results.run import Run
from ..runtime.checks import whole_number
from .results import Result, checked, measured, space_of

SURPRISE = 0.002  # for each of at most six checks
_LIMITS = {"divergent": 0.02, "r_hat": 1.2, "repeated": 0.1}
_LONG_CHAINS_R_HAT = 1.05


def sampler_health(result: Result | xr.DataTree) -> pd.DataFrame:
    """The share of divergent draws, the worst R-hat, the worst share of repeated draws, the least ESS, and a flag.

    A row is a team of a run, a fitted posterior, or a site of a DataTree. There are none if all is conjugate.
    """
    if isinstance(result, xr.DataTree):
        return _health_of_draws(result)
    checked(result, Run, Posterior, xr.DataTree)
    if isinstance(result, Run):
        records = result.health.to_dataframe().dropna(subset="draws") if result.health else pd.DataFrame()
    else:
        records = pd.DataFrame([result.health] if result.health else [])
    if records.empty:
        return pd.DataFrame(columns=["refits", *_LIMITS, "ess", "flagged"])
    records = records.assign(
        divergent=records["divergences"] / records["draws"], repeated=1 - records["distinct"] / records["draws"]
    )
    table = records.groupby(["strategy", "agents"] if isinstance(result, Run) else records.index, sort=False).agg(
        refits=("draws", "size"),
        divergent=("divergent", "mean"),
        r_hat=("r_hat", "max"),
        repeated=("repeated", "max"),
        ess=("ess", "min"),
    )
    limits = _LIMITS if isinstance(result, Run) else _LIMITS | {"r_hat": _LONG_CHAINS_R_HAT}
    return table.assign(flagged=(table[list(limits)] > pd.Series(limits)).any(axis=1))


def _health_of_draws(tree: xr.DataTree) -> pd.DataFrame:
    """R-hat, repeats and ESS for each site. An entry that never moves is flagged, unless the prior fixes it too."""
    from arviz_stats.base import array_stats

    rows = {}
    for name in np.atleast_1d(tree.attrs.get("nuts_sites", list(tree["posterior"].data_vars))):
        draws = tree["posterior"].dataset[name].values
        draws = np.moveaxis(draws.reshape(*draws.shape[:2], -1), -1, 0)
        if is_discrete := draws.dtype.kind != "f":  # a value that is all but certain may rightly never change
            draws = 1.0 * draws[np.ptp(draws, axis=(1, 2)) > 0]
        elif "prior" in tree:
            draws = draws[np.ptp(tree["prior"].dataset[name].values, axis=(0, 1)).ravel() > 0]
        if len(draws):
            with np.errstate(all="ignore"):
                repeated = 0.0 if is_discrete else (np.diff(draws) == 0).mean(-1).max()
                rows[str(name)] = np.max(array_stats.rhat(draws)), repeated, np.min(array_stats.ess(draws))
    table = pd.DataFrame(rows.values(), pd.Index(rows, name="site"), ["r_hat", "repeated", "ess"])
    return table.assign(flagged=~(table["r_hat"] < _LONG_CHAINS_R_HAT) | (table["repeated"] > 0.5))


def predictive_checks(result: Result) -> pd.DataFrame:
    """The p-value of each statistic under the prior and under the posterior; for a run, of its largest team.

    Under the prior, a flag means that the data were unexpected. Under the posterior, it means that no setting of
    the parameters explains them, or that the prior is too firm to give way.
    """
    if not (checks := measured(result, "checks")):
        index = pd.MultiIndex.from_tuples([], names=["belief", "statistic"])
        return pd.DataFrame({"p_value": [], "flagged": np.zeros(0, bool)}, index)
    table = checks["p_value"].to_dataframe()
    return table.assign(flagged=table["p_value"] <= SURPRISE)


def worst_pairs(result: Result, count: int = 5) -> pd.DataFrame:
    """The pairs that fit worst, within the flagged checks if there are any, and what was expected of them.

    `low` and `high` hold 90% of the replays. For transitions, `observed` is the share that went to `next_state`.
    """
    columns = ["belief", "statistic", "state", "action", "next_state", "visits", "observed", "low", "high", "score"]
    if not (checks := measured(result, "checks")):
        return pd.DataFrame(columns=columns)
    space, table = space_of(result), checks.drop_dims("level").to_dataframe().reset_index()
    if len(flagged := table[table["p_value"] <= SURPRISE]):
        table = flagged[flagged["belief"] == "posterior"] if "posterior" in set(flagged["belief"]) else flagged
    table = table.sort_values("score", ascending=False).drop_duplicates(["pair", "statistic"], ignore_index=True)
    table = table.head(whole_number("count", count))
    names = {"state": space.states, "action": space.actions, "next_state": [*space.states, None]}
    return table.assign(**{c: pd.Series([names[c][i] for i in table[c]], dtype=object) for c in names})[columns]
