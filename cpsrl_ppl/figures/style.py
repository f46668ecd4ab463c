"""The look that all figures share. Matplotlib is imported on first use, and its global settings are left alone."""

import functools
import io
import itertools
import warnings
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from ..analysis.scaling import standard_error
from ..diagnostics.verdict import number

if TYPE_CHECKING:
    import matplotlib.figure

type Figure = matplotlib.figure.Figure
type Axes = Any

WIDTH, HEIGHT = 4.8, 3.4  # inches: legible across a phone, and two to a row on a desktop
GREY, BLUE, RED = "#6b7280", "#0072b2", "#c2410c"
REFERENCE: dict[str, Any] = {"color": GREY, "linestyle": "--", "linewidth": 1}
_LEGEND_CHARACTERS = 62  # across a panel
PALETTE = (BLUE, "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#332288", "#999933")


def new_figure(rows: int = 1, columns: int = 1, height: float = HEIGHT) -> Figure:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(WIDTH * columns, height * rows), layout="constrained")
    figure.subplots(rows, columns)
    vars(figure)["_repr_svg_"] = functools.partial(svg, figure)  # so that a notebook shows it without pyplot
    return figure


def panel(ax: Axes, x: str, y: str, height: float = HEIGHT) -> Axes:
    """The given axes, or those of a new figure, labelled and styled."""
    ax = ax or new_figure(height=height).axes[0]
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.spines[["left", "bottom"]].set_color(GREY)
    ax.tick_params(which="both", color=GREY, labelsize=9)
    ax.grid(color="#eceef1", linewidth=0.8)
    return ax


def finished(ax: Axes) -> Figure:
    """Put the legend above the axes, where it hides nothing, with measurements before reference lines."""
    entries = sorted(zip(*ax.get_legend_handles_labels(), strict=True), key=lambda entry: entry[0] not in ax.containers)
    if entries:
        handles, labels = zip(*entries, strict=True)
        fitting = max(_LEGEND_CHARACTERS // (max(map(len, labels)) + 6), 1)
        columns = -(-len(labels) // -(-len(labels) // fitting))  # rows of equal length
        options = {"frameon": False, "fontsize": 9, "handlelength": 1.5, "columnspacing": 1.2, "borderaxespad": 0.1}
        ax.legend(handles, labels, loc="lower center", bbox_to_anchor=(0.47, 1), ncols=columns, **options)
    return ax.figure


def logarithmic(axis: Any, ticks: Sequence[float] | np.ndarray | None = None) -> None:
    """A log scale with plain numbers on it. Call it after plotting."""
    from matplotlib import ticker

    if not axis.get_data_interval()[1] > 0:
        return
    axis.axes.set(**{f"{axis.axis_name}scale": "log"})
    low, high = axis.get_view_interval()
    if ticks is not None and len(ticks) <= 8:
        axis.set_major_locator(ticker.FixedLocator(list(ticks)))
    else:
        steps = (1, 1.5, 2, 3, 5, 7) if high < 8 * low else (1, 2, 5) if high < 200 * low else (1,)
        axis.set_major_locator(ticker.LogLocator(subs=steps))
    axis.set_major_formatter(lambda value, _: f"{value / 1e6:g}M" if value >= 1e6 else number(value))
    axis.set_minor_locator(ticker.NullLocator())


def band(ax: Axes, x: Any, values: xr.DataArray, **style: Any) -> None:
    """The mean over replications, within two standard errors."""
    mean, error = values.mean("replication").values, 2 * standard_error(values).values
    ax.plot(x, mean, marker="o" if len(mean) == 1 else "", **style)
    ax.fill_between(x, mean - error, mean + error, color=style["color"], alpha=0.18, linewidth=0)


def bars(ax: Axes, x: Any, values: xr.DataArray, **style: Any) -> None:
    """The same as points with error bars."""
    ax.errorbar(x, values.mean("replication"), 2 * standard_error(values), marker="o", markersize=4, **style)


def by_size(values: xr.DataArray) -> Iterator[tuple[xr.DataArray, dict[str, Any]]]:
    """Each team size's values, with its colour and label."""
    from matplotlib import colormaps

    sizes = np.sort(values["agents"].values)
    shades = colormaps["viridis"](np.linspace(0.78, 0.05, len(sizes)) if len(sizes) > 1 else [0.3])
    for n, colour in zip(sizes, shades, strict=True):
        yield values.sel(agents=n), {"color": colour, "label": f"n = {n:,}"}


def by_name(values: Any, dim: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    for name, colour in zip(values[dim].values, itertools.cycle(PALETTE)):
        yield values.sel({dim: name}), {"color": colour, "label": text(name, 40)}


def text(name: object, longest: int = 18) -> str:
    """A user's name as a label: short, printable, and never read as mathematics or hidden from a legend."""
    plain = "".join(c if c.isprintable() else " " for c in str(name))
    plain = plain if len(plain) <= longest else f"{plain[: longest // 2]}…{plain[1 - longest // 2 :]}"
    return (" " if plain.startswith("_") else "") + plain.replace("$", r"\$")


def svg(figure: Figure) -> str:
    """Text stays text, so a browser supplies any glyph that Matplotlib's font lacks."""
    from matplotlib import rc_context
    from matplotlib.backends.backend_svg import FigureCanvasSVG

    buffer, canvas = io.StringIO(), figure.canvas
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cpsrl"}), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        FigureCanvasSVG(figure).print_svg(buffer, metadata={"Date": None, "Creator": None})  # `savefig` draws twice
    figure.set_canvas(canvas)
    return buffer.getvalue()
