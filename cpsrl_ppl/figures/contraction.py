"""The posterior: how it narrows with team size and with time, and whether it holds the truth."""

from collections.abc import Collection

import numpy as np
import xarray as xr

from .. import diagnostics
from ..analysis.contraction import COVERAGE
from ..diagnostics.contraction import UNIDENTIFIED
from ..diagnostics.results import checked, measured
from ..results.posterior import Posterior
from ..results.run import Run
from .style import BLUE, GREY, HEIGHT, RED, REFERENCE, Axes, Figure, by_name, finished, logarithmic, panel, text

_MOST_QUANTITIES = 8
_MOST_ROWS = 16


def contraction_by_size(run: Run, ax: Axes = None) -> Figure:
    """Spread (lines) and error (crosses) at the last checkpoint, relative to the smallest team's spread."""
    return _narrowing(ax, diagnostics.contraction(run).isel(step=-1), "agents", "1/√n")


def contraction_by_time(run: Run, ax: Axes = None) -> Figure:
    """The same for the largest team at each checkpoint, relative to the first."""
    return _narrowing(ax, diagnostics.contraction(run).isel(agents=-1), "step", "1/√t")


def _narrowing(ax: Axes, data: xr.Dataset, dim: str, law: str) -> Figure:
    x, data = data[dim].values, data.isel(quantity=slice(_MOST_QUANTITIES))
    ax = panel(ax, dim, "relative spread", HEIGHT + 0.08 * data.sizes["quantity"])
    for one, style in by_name(data, "quantity"):
        spread, error = (np.sqrt((one[name] ** 2).mean("replication")).values for name in ("spread", "error"))
        at = x if dim == "agents" else one["seen"].mean("replication").values
        if (shown := (spread > 0) & (at > 0)).any():
            at, spread, error = at[shown], spread[shown], error[shown]
            ax.plot(at, spread / spread[0], marker="o", markersize=3.5, **style)
            ax.plot(at, np.where(error > 0, error, np.nan) / spread[0], "x", markersize=5, color=style["color"])
    ax.plot(x, np.sqrt(x[0] / x), label=law, **REFERENCE)
    logarithmic(ax.xaxis, x if dim == "agents" else None)
    logarithmic(ax.yaxis)
    return finished(ax)


def coverage(run: Run, ax: Axes = None) -> Figure:
    """How often 90% intervals held the truth."""
    table = diagnostics.coverage(run).iloc[:_MOST_ROWS]
    ax = _listing(ax, "share of 90% intervals that held the truth", table.index)
    colours, rows = np.where(table["flagged"], RED, BLUE), np.arange(len(table))
    ax.hlines(rows, table["coverage"] - 2 * table["se"], np.minimum(table["coverage"] + 2 * table["se"], 1), colours)
    ax.scatter(table["coverage"], rows, c=colours, zorder=3, clip_on=False)
    ax.axvline(COVERAGE, **REFERENCE)
    ax.set_xlim(0, 1.02)
    return finished(ax)


def identification(result: Run | Posterior, ax: Axes = None) -> Figure:
    """The share of its prior spread that each parameter keeps; of many, an even selection from most to least."""
    table = diagnostics.identification(result).sort_values("ratio", ascending=False)
    table = table.iloc[_selection(len(table))]
    ax = _listing(ax, "posterior spread / prior spread", table.index)
    ax.barh(range(len(table)), table["ratio"], 0.55, color=np.where(table["identified"], BLUE, RED))
    ax.axvline(UNIDENTIFIED, **REFERENCE)
    ax.set_xlim(0, max([1, *table["ratio"]]) * 1.03)
    return finished(ax)


def estimates(posterior: Posterior, ax: Axes = None) -> Figure:
    """Medians and 90% intervals, before and after, of the parameters that NUTS samples; of many, a selection."""
    if not (data := measured(checked(posterior, Posterior), "estimates")):
        raise ValueError("this prior is conjugate, so NUTS samples no parameter: use arviz.plot_forest on its DataTree")
    values = data["value"].isel(parameter=_selection(data.sizes["parameter"]))
    ax = _listing(ax, "value", values["parameter"].values)
    for belief, offset, colour in (("prior", -0.15, GREY), ("posterior", 0.15, BLUE)):
        _intervals(ax, values.sel(belief=belief).values, offset, color=colour, label=belief)
    return finished(ax)


def spread_by_visits(posterior: Posterior, ax: Axes = None) -> Figure:
    """The posterior spread of each pair's row against its visits."""
    ax = panel(ax, "1 + visits", "spread of the row")
    pairs = measured(checked(posterior, Posterior), "pairs")
    x, y = (values.values[pairs["spread"] > 0] for values in (1 + pairs["visits"], pairs["spread"]))
    ax.plot(x, y, "o", markersize=4, alpha=0.6, color=BLUE, label="a pair", rasterized=len(x) > 200)
    if len(x):
        span = np.array([x.min(), x.max()])
        ax.plot(span, np.median(y * np.sqrt(x)) / np.sqrt(span), label="1/√visits", **REFERENCE)
    logarithmic(ax.xaxis)
    logarithmic(ax.yaxis)
    return finished(ax)


def mean_rewards(posterior: Posterior, ax: Axes = None) -> Figure:
    """Medians and 90% intervals of the mean reward, at pairs from the busiest to the least visited."""
    pairs, space = measured(checked(posterior, Posterior), "pairs"), posterior.prior.space
    pairs = pairs.isel(pair=_selection(pairs.sizes["pair"]))
    where = zip(pairs["state"].values, pairs["action"].values, strict=True)
    ax = _listing(ax, "mean reward", [f"{space.states[s]}, {space.actions[a]}" for s, a in where])
    _intervals(ax, pairs["reward"].values, 0, color=BLUE)
    return finished(ax)


def _intervals(ax: Axes, quantiles: np.ndarray, offset: float, **style: str) -> None:
    low, middle, high = quantiles
    ax.errorbar(
        middle, np.arange(len(low)) + offset, xerr=[middle - low, high - middle], fmt="o", markersize=4, **style
    )


def _selection(count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, _MOST_ROWS)).round().astype(int)


def _listing(ax: Axes, x: str, names: Collection[object]) -> Axes:
    ax = panel(ax, x, "", max(2.2, 1.1 + 0.2 * len(names)))
    ax.set_yticks(range(len(names)), [text(name, 24) for name in names])
    ax.set_ylim(len(names) - 0.4, -0.6)
    return ax
