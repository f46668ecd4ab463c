"""Whether pooling pays and for whom, and what communication buys."""

import math

import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.groups import spread_by_groups
from ..analysis.scaling import standard_error
from ..results.run import Run
from ..runtime.arrays import with_float64
from ..runtime.streams import Stream
from .results import Result, checked, first_rule, measured, space_of


def borrowing(result: Result) -> pd.DataFrame:
    """Each group's steps, and the share of what is known of its `rows` and `rewards` that came from elsewhere.

    That is 0 for a group that learns alone, and near 1 for one that rests on the others. It is NaN for a part that is
    known. For a run, it is that of the largest team's first replication.
    """
    return measured(_with_groups(result), "borrowing").to_dataframe()


def regret_by_group(run: Run) -> pd.DataFrame:
    """Final regret per agent in each group, the worst first, for the largest team of the first strategy."""
    regret = _largest_team(run).dropna("group")
    table = xr.Dataset({"regret": regret.mean("replication"), "se": standard_error(regret)}).to_dataframe()
    return table.sort_values("regret", ascending=False, kind="stable")


def worst_quarter(run: Run) -> pd.DataFrame:
    """Final regret per agent, averaged over all groups, and over the quarter that fared worst in each replication.

    Each group counts once, however many agents it has.
    """
    regret = first_rule(_with_groups(run)).data["group_regret"]
    quarter = np.ceil(regret.count("group") / 4)
    places = xr.apply_ufunc(lambda x: np.argsort(np.argsort(-x)), regret)  # the group is the last axis, and NaN last
    parts = {"all_groups": regret.mean("group"), "worst_quarter": regret.where(places < quarter).mean("group")}
    columns: dict[str, xr.DataArray] = {}
    for name, values in parts.items():
        columns |= {name: values.mean("replication"), f"{name}_se": standard_error(values)}
    return xr.Dataset(columns).to_dataframe(["strategy", "agents"])


@with_float64
def contraction_by_groups(result: Result) -> pd.DataFrame:
    """The posterior spread of the shared sites and of the first group's own MDP, as more groups' data are added.

    A shared site narrows as 1/√groups, while what a group has to itself levels off. Each row costs a refit.
    """
    result = _with_groups(result)
    posterior = result.posterior() if isinstance(result, Run) else result
    rng = Stream.GROUP_SUMMARIES.generator(posterior.seed)
    return pd.DataFrame(spread_by_groups(posterior.particles, posterior.prior.space, rng).to_pandas())


def communication(run: Run) -> pd.DataFrame:
    """By sharing rule: final regret per agent, its `ratio` to the first rule's, and the rounds and messages.

    They are those of the largest team of the first strategy. The ratio's error is paired by true MDP.
    """
    rules, rows = checked(run, Run).settings.get("sharing"), {}
    for rule in rules if isinstance(rules, list) else [None]:
        part = run.under(rule)
        chosen = {"strategy": run.data["strategy"].values[0], "agents": max(run.settings["agents"])}
        regret, first = (each.data["regret"].sel(chosen).isel(step=-1) for each in (part, run.under()))
        ratio = float(regret.mean() / (float(first.mean()) or math.nan))
        rows[part.settings.get("sharing", "Instant()")] = {
            "regret": float(regret.mean()),
            "se": float(standard_error(regret)),
            "ratio": ratio,
            "ratio_se": float(standard_error(regret - ratio * first) / (float(first.mean()) or math.nan)),
            **{name: float(counts.sel(chosen).mean()) for name, counts in part.traffic.items()},
        }
    return pd.DataFrame(rows.values(), pd.Index(rows, name="sharing"))


def _largest_team(run: Run) -> xr.DataArray:
    regret = first_rule(_with_groups(run)).data["group_regret"]
    return regret.isel(strategy=0, drop=True).sel(agents=max(run.settings["agents"]), drop=True)


def _with_groups[T: Result](result: T) -> T:
    if not space_of(checked(result)).groups:
        raise ValueError("this result has no groups: its prior returns a single MDP")
    return result
