"""The sampler's health, the predictive checks, and calibration."""

import numpy as np
import scipy

from .. import diagnostics
from ..diagnostics.calibration import FALSE_ALARM
from ..diagnostics.results import Result, checked, measured
from ..diagnostics.verdict import number
from ..results.run import Run
from .style import BLUE, GREY, RED, Axes, Figure, by_name, by_size, finished, panel


def sampler_health(run: Run, ax: Axes = None) -> Figure:
    """Effective draws as a share of all draws, at each refit of the first strategy; crosses mark divergences."""
    if diagnostics.sampler_health(checked(run, Run)).empty:
        raise ValueError("this run's prior is conjugate, so it used no sampler")
    ax, data = (
        panel(ax, "step", "effective share of the draws"),
        run.under().data.isel(strategy=0, replication=slice(8)),
    )
    for share, style in by_size(data["refit_ess"] / data["refit_draws"]):
        one = data.sel(agents=share["agents"])
        steps, values, diverged = (x.values.ravel() for x in (one["refit_step"], share, one["refit_divergences"] > 0))
        ax.plot(steps, values, ".", markersize=4, alpha=0.6, rasterized=True, **style)
        ax.plot(steps[diverged], values[diverged], "x", markersize=5, color=RED, rasterized=True)
    ax.set_ylim(0, 1.05)
    return finished(ax)


def predictive_checks(result: Result, ax: Axes = None) -> Figure:
    """The data's surprise (dots), against that of nine in ten replays (bars) and of the most surprising (ticks)."""
    table, checks = diagnostics.predictive_checks(result), measured(result, "checks")
    if table.empty:
        raise ValueError("there is no experience to check")
    ax = panel(ax, "surprise", "", max(2.2, 1.1 + 0.36 * len(table)))
    rows, surprise = np.arange(len(table)), checks["surprise"].values.ravel().clip(-3, 1000)
    low, high, most = checks["replayed"].values.reshape(-1, 3).T.clip(-3, 1000)
    ax.hlines(rows, low, high, "#cbd2da", linewidth=9)
    ax.plot(most, rows, "|", color=GREY, markersize=12)
    ax.scatter(surprise, rows, c=np.where(table["flagged"], RED, BLUE), zorder=3)
    ax.set_xscale("asinh")
    ticks = [-3, -1, 0, 1, 3, 10, 30, 100, 1000]
    ax.set_xticks(ticks, map(number, ticks))
    ax.minorticks_off()
    ax.set_yticks(rows, [f"{belief}: {statistic}" for belief, statistic in table.index])
    ax.set(xlim=(-4, 1.5 * max(4, *most, *surprise)), ylim=(len(table) - 0.4, -0.6))
    return finished(ax)


def calibration(result: diagnostics.Calibration, ax: Axes = None) -> Figure:
    """For each step and quantity, how far the ranks' distribution is from uniform. All should stay in the band."""
    ranks, table = checked(result, diagnostics.Calibration).ranks, result.summary()
    ax, grid = panel(ax, "rank of the truth", "excess share of ranks below"), np.linspace(0, 1, 61)
    width = scipy.stats.kstwo.isf(FALSE_ALARM / len(table), ranks.sizes["replication"])
    ax.axhspan(-width, width, color=GREY, alpha=0.12, linewidth=0)
    for values, style in by_name(ranks, "step"):
        excess = (values.values[..., None] <= grid).mean(0) - grid
        lines = ax.plot(grid, excess.T, color=style["color"], linewidth=0.9, alpha=0.8)
        lines[0].set_label(f"after {style['label']} steps")
    return finished(ax)
