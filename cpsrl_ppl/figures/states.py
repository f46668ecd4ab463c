"""The MDP as a graph, and where in it the experience lies."""

import itertools

import networkx as nx
import numpy as np

from .. import diagnostics
from ..analysis.posterior_summaries import graph_edges
from ..diagnostics.results import Result, checked, measured, space_of
from ..diagnostics.verdict import number
from ..results.run import Run
from ..spec.mdp import MDP
from .style import GREY, RED, Axes, Figure, band, by_size, finished, logarithmic, panel, text

MOST_NODES = 25
_MOST_TICKS = 12


def mdp_graph(result: Result | MDP, ax: Axes = None) -> Figure:
    """An MDP, a run's first true MDP or a posterior's mean. Of a large one, the part around the busiest state."""
    if isinstance(result, MDP):
        if result.batch_shape:
            raise ValueError("this takes a single MDP, not a batch")
        space, edges, seen = result.space, graph_edges(result.space, result.rows), np.zeros(len(result.initial))
    else:
        edges, space, seen = (
            measured(result, "arrows"),
            space_of(result),
            diagnostics.visits(result).sum("action").values,
        )
    graph = nx.DiGraph()
    graph.add_nodes_from(range(len(seen)))
    graph.add_weighted_edges_from(zip(*(edges[x].values.tolist() for x in ("source", "target", "chance")), strict=True))
    if len(graph) > MOST_NODES:
        layers = nx.bfs_layers(graph, int(np.argmax(seen + space.initial)))
        graph = graph.subgraph(itertools.islice(itertools.chain.from_iterable(layers), MOST_NODES))

    ax, nodes, places = panel(ax, "", ""), list(graph), _layout(graph)
    ax.set_axis_off()
    size = 420 if len(nodes) <= 12 else 200
    chances = np.array([chance for *_, chance in graph.edges(data="weight")])
    if len(chances):
        widths = (0.3 + chances / chances.max()) * size / 330
        style = {"edge_color": GREY, "arrowsize": 7, "connectionstyle": "arc3,rad=0.15", "alpha": 0.75}
        nx.draw_networkx_edges(graph, places, ax=ax, node_size=size, width=list(widths), **style)
    shade = np.log1p(seen[nodes]) / max(np.log1p(seen.max()), 1)
    starts = (space.initial[nodes] > 0) & (not space.initial.all())
    x, y = np.array([places[node] for node in nodes]).T
    outline = {"edgecolors": np.where(starts, RED, GREY), "linewidths": np.where(starts, 1.2, 0.7)}
    ax.scatter(x, y, size, shade, cmap="Blues", vmin=0, vmax=1.9, zorder=2, **outline)
    names = [text(space.states[node], 12) for node in nodes]
    inside = max(map(len, names)) <= 3
    for name, node in zip(names, nodes, strict=True):
        box = None if inside else {"facecolor": "white", "alpha": 0.8, "linewidth": 0, "pad": 0.5}
        offset = (0, 0 if inside else np.copysign(6 + np.sqrt(size) / 2, places[node][1] - y.mean()))
        ax.annotate(
            name,
            places[node],
            offset,
            textcoords="offset points",
            ha="center",
            va="center",
            size=8 if len(nodes) <= 12 else 6.5,
            bbox=box,
        )
    ax.margins(*((0.02, 0.02) if inside else (0.06, 0.08)))
    return finished(ax)


def _layout(graph: nx.DiGraph) -> dict[int, np.ndarray]:
    """Place the nodes by their distances in the graph. A chain goes on an arc, as on a line its labels collide."""
    plain = nx.Graph(graph.edges)
    plain.add_nodes_from(graph)
    if len(plain) < 3 or not nx.is_connected(plain):
        return nx.circular_layout(graph)
    if not nx.is_tree(plain) or max(degree for _, degree in plain.degree) > 2:
        return nx.kamada_kawai_layout(plain, pos=nx.spectral_layout(plain) if nx.diameter(plain) > 3 else None)
    order = nx.dfs_preorder_nodes(plain, min(node for node, degree in plain.degree if degree == 1))
    angles = np.linspace(1.3 * np.pi, -0.3 * np.pi, len(plain))
    return dict(zip(order, np.column_stack([np.cos(angles), np.sin(angles)]), strict=True))


def visits(result: Result, ax: Axes = None) -> Figure:
    """Visits to each pair on a log scale. Pairs never tried are orange, and those that cannot be played are blank."""
    from matplotlib import colormaps, colors, ticker

    counts, ax = diagnostics.visits(result), panel(ax, "state", "action")
    shades = colors.ListedColormap(colormaps["Blues"](np.linspace(0.15, 1, 128))).with_extremes(under="#fbd0a5")
    scale = colors.LogNorm(1, max(float(counts.fillna(0).max()), 10))
    image = ax.imshow(counts.values.T.clip(0.5), shades, scale, aspect="auto", interpolation="none")
    bar = ax.figure.colorbar(image, extend="min", format=ticker.FuncFormatter(lambda value, _: number(value)))
    bar.outline.set_visible(False)
    bar.ax.minorticks_off()
    bar.ax.tick_params(labelsize=9)
    for axis, names in ((ax.xaxis, counts["state"].values), (ax.yaxis, counts["action"].values)):
        ticks = ticker.MaxNLocator(_MOST_TICKS if len(names) < 100 else 6, integer=True).tick_values(0, len(names) - 1)
        ticks = [int(i) for i in ticks if 0 <= i < len(names) and i == int(i)]
        axis.set_ticks(ticks, [text(names[i], 12) for i in ticks])
    if max(len(label.get_text()) for label in ax.get_xticklabels()) > 3:
        for label in ax.get_xticklabels():
            label.set(rotation=45, ha="right", rotation_mode="anchor")
    ax.grid(False)
    return finished(ax)


def explored(run: Run, ax: Axes = None) -> Figure:
    """The share of the playable pairs that the first strategy's teams had tried, at each checkpoint."""
    ax, playable = panel(ax, "step", "share of pairs tried"), diagnostics.visits(checked(run, Run)).count()
    tried = (run.snapshots["visits"].isel(strategy=0) > 0).sum(["state", "action"]) / max(int(playable), 1)
    for values, style in by_size(tried):
        band(ax, values["step"], values, **style)
    logarithmic(ax.xaxis)
    ax.set_ylim(0, 1.03)
    return finished(ax)
