"""Regret against time and against team size."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure

from .experiments.run import Run
from .experiments.scaling import standard_error


def regret_overview(runs: Sequence[Run]) -> Figure:
    """A row for each run, with bands and bars of two standard errors."""
    figure = Figure(figsize=(10, 3.6 * len(runs)), layout="constrained")
    for run, (by_time, by_size) in zip(runs, figure.subplots(len(runs), 2, squeeze=False), strict=True):
        regret = run.data["regret"].sortby("agents")
        mean, error, sizes = regret.mean("replication"), 2 * standard_error(regret), regret["agents"].values
        for n, colour in zip(sizes, colormaps["viridis"](np.linspace(0, 0.85, len(sizes))), strict=True):
            line, band = mean[0].sel(agents=n), error[0].sel(agents=n)
            by_time.plot(regret["step"], line, color=colour, label=f"n = {n}")
            by_time.fill_between(regret["step"], line - band, line + band, color=colour, alpha=0.2, linewidth=0)
        for i, name in enumerate(regret["strategy"].values):
            by_size.errorbar(sizes, mean[i, :, -1], error[i, :, -1], marker="o", label=name)
        by_size.plot(sizes, float(mean[0, 0, -1]) * np.sqrt(sizes[0] / sizes), "--", color="grey", label="1/√n")
        by_time.set(title=run.settings["protocol"].capitalize(), xlabel="step", ylabel="regret per agent")
        by_size.set(xscale="log", yscale="log", xlabel="agents", ylabel="final regret per agent")
        by_time.legend(frameon=False)
        by_size.legend(frameon=False)
    return figure
