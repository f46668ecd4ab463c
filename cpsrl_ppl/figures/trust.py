"""The sampler's health, the predictive checks, and calibration."""

import numpy as np
from scipy import stats

from .. import diagnostics
from ..diagnostics.results import Result, checked, measured
from ..experiments.run import Run
from .style import BLUE, GREY, RED, REFERENCE, Axes, Figure, by_name, by_size, finished, logarithmic, panel


def sampler_health(run: Run, ax: Axes = None) -> Figure:
    """Effective draws as a share of all draws, at each refit of the first strategy; crosses mark divergences."""
    if diagnostics.sampler_health(checked(run, Run)).empty:
        raise ValueError("this run's prior is conjugate, so it used no sampler")
    ax, data = panel(ax, "step", "effective share of the draws"), run.data.isel(strategy=0, replication=slice(8))
    for share, style in by_size(data["refit_ess"] / data["refit_draws"]):
        one = data.sel(agents=share["agents"])
        steps, values, diverged = (x.values.ravel() for x in (one["refit_step"], share, one["refit_divergences"] > 0))
        ax.plot(steps, values, ".", markersize=4, alpha=0.6, rasterized=True, **style)
        ax.plot(steps[diverged], values[diverged], "x", markersize=5, color=RED, rasterized=True)
    ax.set_ylim(0, 1.05)
    return finished(ax)


def predictive_checks(result: Result, ax: Axes = None) -> Figure:
    """The data's total misfit (dots) against the range of nine in ten replays (bars), over the replays' median."""
    table, checks = diagnostics.predictive_checks(result), measured(result, "checks")
    if table.empty:
        raise ValueError("there is no experience to check")
    ax = panel(ax, "misfit, relative to a typical replay", "", max(2.2, 1.1 + 0.36 * len(table)))
    low, middle, high = np.maximum(checks["replayed"].values.reshape(-1, 3).T, 1e-3)
    rows, totals = np.arange(len(table)), np.maximum(checks["total"].values.ravel() / middle, 0.02)
    ax.hlines(rows, np.maximum(low / middle, 0.02), high / middle, "#cbd2da", linewidth=9)
    ax.scatter(totals, rows, c=np.where(table["flagged"], RED, BLUE), zorder=3)
    ax.axvline(1, **REFERENCE)
    ax.set_yticks(rows, [f"{belief}: {statistic}" for belief, statistic in table.index])
    ax.set_ylim(len(table) - 0.4, -0.6)
    ax.update_datalim([(0.5, 0), (2, 0)])
    logarithmic(ax.xaxis)
    return finished(ax)


def calibration(result: diagnostics.Calibration, ax: Axes = None) -> Figure:
    """For each step and quantity, how far the ranks' distribution is from uniform. All should stay in the band."""
    ranks, table = checked(result, diagnostics.Calibration).ranks, result.summary()
    ax, grid = panel(ax, "rank of the truth", "excess share of ranks below"), np.linspace(0, 1, 61)
    width = stats.kstwo.isf(0.01 / len(table), ranks.sizes["replication"])
    ax.axhspan(-width, width, color=GREY, alpha=0.12, linewidth=0)
    for values, style in by_name(ranks, "step"):
        excess = (values.values[..., None] <= grid).mean(0) - grid
        lines = ax.plot(grid, excess.T, color=style["color"], linewidth=0.9, alpha=0.8)
        lines[0].set_label(f"after {style['label']} steps")
    return finished(ax)
