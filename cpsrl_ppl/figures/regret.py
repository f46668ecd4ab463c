"""The team: regret against time and against size, diversity and epochs. Bands and bars are two standard errors."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
import xarray as xr

from ..diagnostics import epoch_bound
from ..diagnostics.results import first_rule
from ..results.run import Run
from .style import (
    BLUE,
    GREY,
    RED,
    REFERENCE,
    Axes,
    Figure,
    band,
    bars,
    by_name,
    by_size,
    finished,
    logarithmic,
    new_figure,
    panel,
)

if TYPE_CHECKING:
    from ..runners.gymnasium.train import Training

_MOST_POINTS = 250


def regret_by_time(run: Run, ax: Axes = None, *, strategy: str | None = None) -> Figure:
    """Cumulative regret per agent for each team size."""
    ax = panel(ax, "step", "regret per agent")
    for values, style in by_size(_curves(run, "regret", strategy)):
        band(ax, values["step"], values, **style)
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    return finished(ax)


def regret_by_size(run: Run, ax: Axes = None) -> Figure:
    """Final regret per agent for each strategy, with 1/√n, and the floor that the first episode sets."""
    ax, regret = panel(ax, "agents", "final regret per agent"), first_rule(run).data["regret"].sortby("agents")
    for values, style in by_name(regret.isel(step=-1), "strategy"):
        bars(ax, regret["agents"], values, **style)
    _references(ax, run, 1)
    return finished(ax)


def team_regret(run: Run, ax: Axes = None, *, strategy: str | None = None) -> Figure:
    """The whole team's regret against the whole team's steps, which every theorem bounds by a multiple of √(nT)."""
    ax, regret = panel(ax, "steps of all agents, nT", "regret of all agents"), _curves(run, "regret", strategy)
    totals, steps = regret.mean("replication") * regret["agents"], regret["agents"] * regret["step"].astype(float)
    for values, style in by_size(totals.where(totals > 0)):
        ax.plot(values["agents"] * values["step"], values, marker="o" if len(values) == 1 else "", **style)
    span = np.array([steps.min(), steps.max()])
    ax.plot(span, float((totals / np.sqrt(steps)).max()) * np.sqrt(span), label="√(nT)", **REFERENCE)
    logarithmic(ax.xaxis)
    logarithmic(ax.yaxis)
    return finished(ax)


def strategy_differences(run: Run, ax: Axes = None) -> Figure:
    """Each strategy's final regret less the first's, paired by true MDP."""
    final = first_rule(run).data["regret"].sortby("agents").isel(step=-1)
    ax = panel(ax, "agents", "difference in regret per agent")
    (first, style), *others = by_name(final, "strategy")
    ax.axhline(0, linewidth=1, **style)
    for values, style in others:
        bars(ax, final["agents"], values - first, **style)
    logarithmic(ax.xaxis, final["agents"].values)
    return finished(ax)


def diversity(run: Run, ax: Axes = None, *, strategy: str | None = None) -> Figure:
    """The chance that two agents' policies differ in a state, for each team of two or more."""
    ax = panel(ax, "step", "chance that two agents differ")
    for values, style in by_size(_curves(run, "diversity", strategy)):
        if values["agents"] > 1:
            band(ax, values["step"], values, **style)
    ax.set_ylim(0, 1)
    return finished(ax)


def epochs(run: Run, ax: Axes = None, *, strategy: str | None = None) -> Figure:
    """The most epochs in any replication of a continuing run, against their bound for the largest team."""
    ax, counts = panel(ax, "step", "epochs"), _curves(run, "epochs", strategy)
    bound = epoch_bound(run).sel(step=counts["step"]).max("agents")
    for values, style in by_size(counts.max("replication")):
        ax.plot(values["step"], values, **style)
    ax.plot(bound["step"], bound, label="bound", **REFERENCE)
    ax.set_ylim(bottom=0)
    return finished(ax)


def learning_curve(training: "Training", ax: Axes = None) -> Figure:
    """What the episodes of `cp.train` paid, in the order in which they ended, and the running mean."""
    ax, rewards = panel(ax, "episodes of all agents", "reward in an episode"), training.episodes["reward"].astype(float)
    rewards.index += 1
    shown, window = rewards[:: len(rewards) // 2000 + 1], max(len(rewards) // 20, 1)
    ax.plot(shown, ".", color=GREY, alpha=0.3, markersize=3, label="one episode")
    ax.plot(rewards.rolling(window, 1).mean()[shown.index], color=BLUE, label=f"mean of the last {window:,}")
    return finished(ax)


def regret_overview(runs: Sequence[Run]) -> Figure:
    """A row for each run: regret against time, and against team size."""
    figure = new_figure(len(runs), 2, 3.8)
    for run, left, right in zip(runs, figure.axes[::2], figure.axes[1::2], strict=True):
        regret_by_time(run, left)
        regret_by_size(run, right)
        left.set_xlabel(f"step, {run.settings['protocol']} protocol")
    return figure


def paper_figure(run: Run, table: pd.DataFrame, title: str) -> Figure:
    """One of the paper's figures, from `cpsrl paper`: (a) against team size, and (b) against time."""
    figure = new_figure(1, 2, 4)
    figure.suptitle(
        "{}: {protocol}, {states} states, {actions} actions, {replications} MDPs".format(title, **run.settings)
    )
    ax = panel(figure.axes[0], "agents", "regret per agent and step")
    ax.errorbar(table.index, table["regret"], 2 * table["se"], marker="o", markersize=4, label="ours")
    if "authors" in table:
        ax.plot(table["authors"].dropna(), "s", color=RED, fillstyle="none", label="the authors'")
    _references(ax, run, run.settings["steps"])
    finished(ax)
    return regret_by_time(run, figure.axes[1])


def _references(ax: Axes, run: Run, per: int) -> None:
    mean = first_rule(run).data["regret"].isel(strategy=0).sortby("agents").mean("replication") / per
    sizes = mean["agents"].values
    ax.plot(sizes, float(mean[0, -1]) * np.sqrt(sizes[0] / sizes), label="1/√n", **REFERENCE)
    if run.settings["protocol"] == "episodic":
        ax.plot(sizes, mean[:, 0], ":", color=GREY, label="first episode")
    logarithmic(ax.xaxis, sizes)
    if (run.summary()["regret"] > 0).all():
        logarithmic(ax.yaxis)


def _curves(run: Run, name: str, strategy: str | None) -> xr.DataArray:
    """For one strategy, by default the first, at few enough steps to draw on either a linear or a log scale."""
    values, known = first_rule(run).data[name], run.data["strategy"].values.tolist()
    if strategy is not None and strategy not in known:
        raise ValueError(f"this run's strategies are {known}, not {strategy!r}")
    count = values.sizes["step"]
    kept = np.union1d(np.linspace(0, count - 1, _MOST_POINTS).astype(int), np.arange(min(count, 20)))
    return values.sel(strategy=strategy or known[0]).isel(step=kept)
