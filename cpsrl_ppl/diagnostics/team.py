"""What the team did: whether it learnt, where it went, and how often it replanned."""

import numpy as np
import pandas as pd
import xarray as xr

from ..analysis.datatree import labels
from ..analysis.scaling import standard_error
from ..results.run import Run
from ..team.schedules import SCHEDULES
from .results import Result, checked, first_rule, space_of

_CLEAR_FALL = 0.8


def learning(run: Run) -> pd.DataFrame:
    """Regret per agent and step in the first tenth of the run and in its last quarter, and whether it clearly fell."""
    regret, steps = first_rule(run).data["regret"], run.data["step"].values
    first, last = (min(np.searchsorted(steps, share * steps[-1]), len(steps) - 2) for share in (0.1, 0.75))
    early = regret.isel(step=first, drop=True) / steps[first]
    late = (regret.isel(step=-1, drop=True) - regret.isel(step=last, drop=True)) / (steps[-1] - steps[last] or np.nan)
    table = xr.Dataset(
        {"early": early.mean("replication"), "late": late.mean("replication"), "se": standard_error(early - late)}
    ).to_dataframe(["strategy", "agents"])
    fell = (table["late"] < _CLEAR_FALL * table["early"]) & ~(table["early"] - table["late"] < 2 * table["se"])
    return table.assign(learning=fell)


def visits(result: Result) -> xr.DataArray:
    """Visits to each pair, NaN where it cannot be played. For a run: the largest team's, in the first replication."""
    experience = result.experience() if isinstance(result, Run) else checked(result).experience
    space = space_of(result)
    names = {"state": labels(space.states), "action": labels(space.actions)}
    return xr.DataArray(np.where(space.playable, experience.visits, np.nan), names, name="visits")


def epoch_bound(run: Run) -> xr.DataArray:
    """The most epochs that the continuing protocol's schedule allows any of the strategies, by team size and step."""
    settings = first_rule(run).settings
    if settings["protocol"] != "continuing":
        raise ValueError("only the continuing protocol has a bound on its epochs: an episodic team plans each episode")
    pairs, steps = settings["states"] * settings["actions"], run.data["step"]
    agents, groups, schedule = run.data["agents"], settings.get("groups", 1), SCHEDULES[settings["schedule"]]
    if settings.get("sharing", "").startswith("Network"):  # each agent keeps the schedule for itself
        doubling = agents * schedule.most_epochs(groups * pairs, agents, steps)
    else:
        doubling = groups * schedule.most_epochs(pairs, agents, steps)
    growth = min([2, *settings.get("growth", {}).values()])  # a strategy may replan before a count has doubled
    return (doubling / np.log2(growth) if growth > 1 else steps + 0 * agents).rename("epoch_bound")
