"""Groups and communication. Bars are two standard errors."""

from collections.abc import Collection

import numpy as np

from .. import diagnostics
from ..diagnostics.results import Result
from ..results.run import Run
from .style import BLUE, HEIGHT, RED, REFERENCE, Axes, Figure, by_name, finished, logarithmic, panel, text

_MOST_NAMES = 16


def borrowing(result: Result, ax: Axes = None) -> Figure:
    """The share of what each group knows that came from elsewhere."""
    table = diagnostics.borrowing(result).sort_values("steps", kind="stable")
    ax = panel(ax, "groups, from the fewest steps of their own to the most", "share borrowed")
    for (part, shares), colour in zip(table.drop(columns="steps").items(), (BLUE, RED), strict=True):
        if shares.notna().any():
            ax.scatter(range(len(table)), shares, 14, colour, alpha=0.7, linewidths=0, label=part, clip_on=False)
    ax.set_ylim(0, 1)
    return _named(ax, table.index)


def regret_by_group(run: Run, ax: Axes = None) -> Figure:
    """Final regret per agent in each group, with the worst quarter in red."""
    table, ax = diagnostics.regret_by_group(run), panel(ax, "groups, from the worst served", "final regret per agent")
    places = np.arange(len(table))
    colours = np.where(places < len(table) / 4, RED, BLUE)
    ax.vlines(places, table["regret"] - 2 * table["se"], table["regret"] + 2 * table["se"], colours, linewidth=0.8)
    ax.scatter(places, table["regret"], 14, colours, zorder=3)
    ax.axhline(table["regret"].mean(), label="mean", **REFERENCE)
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    return _named(ax, table.index)


def contraction_by_groups(result: Result, ax: Axes = None) -> Figure:
    """The spread of the shared sites and of one group's own MDP, relative to what that group's data alone leave."""
    table = diagnostics.contraction_by_groups(result)
    ax, sizes = panel(ax, "groups with data", "relative spread", HEIGHT + 0.1 * table.shape[1]), table.index.to_numpy()
    for spread, style in by_name((table / table.iloc[0]).unstack().to_xarray(), "quantity"):
        ax.plot(sizes, spread, marker="o", markersize=3.5, **style)
    ax.plot(sizes, sizes**-0.5, label="1/√groups", **REFERENCE)
    logarithmic(ax.xaxis, sizes)
    logarithmic(ax.yaxis)
    return finished(ax)


def regret_by_communication(run: Run, ax: Axes = None) -> Figure:
    """Final regret per agent against the messages that each sharing rule sent."""
    table, ax = diagnostics.communication(run), panel(ax, "messages", "final regret per agent")
    for rule, style in by_name(table.to_xarray(), "sharing"):
        ax.errorbar(rule["messages"], rule["regret"], 2 * rule["se"], marker="o", linestyle="", **style)
    ax.set_xscale("log" if table["messages"].all() else "symlog")  # a network without edges sends none
    ax.update_datalim([(table["messages"].max(), 0)])
    ax.autoscale_view()
    return finished(ax)


def _named(ax: Axes, groups: Collection[object]) -> Figure:
    if len(groups) <= _MOST_NAMES:
        names = [text(name, 12) for name in groups]
        ax.set_xticks(range(len(names)), names, rotation=45, ha="right", rotation_mode="anchor")
    return finished(ax)
