"""News that travels along the edges of a graph, so that each agent has a posterior of its own."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import jax
import numpy as np
import scipy

from ...inference.prior import CompiledPrior
from ...runtime.arrays import Array, pytree
from ...runtime.checks import whole_number
from ...runtime.limits import require_memory
from ...spec.statistics import Statistics
from ..strategies.base import Strategy
from .base import Channel, History, News, Outset, Sharing

if TYPE_CHECKING:
    import networkx as nx

_GRAPHS = {"ring": "cycle_graph", "line": "path_graph", "complete": "complete_graph", "empty": "empty_graph"}


@dataclass(frozen=True, eq=False, repr=False)
class Network(Sharing):
    """A plan at step t rests on the agent's own steps, and those of one k edges away before t − (k − 1) · `steps`.

    Args:
        graph: a networkx graph with a node for each agent: its number if the nodes are 0 to n − 1, and otherwise in
            the graph's order. A directed edge carries news one way. Weights are ignored. Its `name` labels results.
        steps: the time that an agent takes to pass news on.
    """

    graph: "nx.Graph"
    steps: int = 1

    def __post_init__(self) -> None:
        import networkx as nx

        if not isinstance(self.graph, nx.Graph):
            raise TypeError(f"graph must be a networkx graph, not {type(self.graph).__name__}")
        is_numbered = set(self.graph) == set(range(len(self.graph)))
        agent = {node: int(node) if is_numbered else i for i, node in enumerate(self.graph)}
        links = nx.empty_graph(len(agent), nx.DiGraph)  # a copy, which later edits do not reach
        links.add_edges_from((agent[u], agent[v]) for u, v in self.graph.to_directed(as_view=True).edges() if u != v)
        links.name = self.graph.name
        object.__setattr__(self, "graph", links)
        object.__setattr__(self, "steps", whole_number("steps", self.steps, 0))

    @classmethod
    def parse(cls, setting: str, agents: int) -> Self:
        """`GRAPH[:STEPS]`, where the graph is one of a few names, or a file with an edge on each line."""
        import networkx as nx

        name, steps = setting.rsplit(":", 1) if setting.rpartition(":")[2].isdecimal() else (setting, "1")
        if name not in _GRAPHS and not Path(name).is_file():
            raise ValueError(f"its graph must be one of {', '.join(_GRAPHS)}, or a file of edges")
        graph = getattr(nx, _GRAPHS[name])(agents) if name in _GRAPHS else nx.read_edgelist(name, nodetype=int)
        return cls(graph, int(steps))

    def __repr__(self) -> str:
        """It labels results, so it has a digest that tells graphs with equally many links apart."""
        digest = hashlib.sha256(repr(sorted(self.graph.edges)).encode()).hexdigest()[:6]
        return f"Network({self.graph.name or f'{self.graph.number_of_edges()} links'} #{digest}, steps={self.steps})"

    __eq__, __hash__ = object.__eq__, object.__hash__

    def check(self, prior: CompiledPrior, strategy: Strategy, agents: int) -> None:
        if len(self.graph) != agents:
            raise ValueError(f"the network has {len(self.graph)} nodes, but the team has {agents} agents")
        if self._is_complete:
            return
        if sites := prior.routing.sampled:
            raise ValueError(
                f"a network needs a conjugate prior, and {', '.join(sites)} would go to a sampler. Each agent knows "
                "different steps, so each would need a sampler of its own. Use Delay or Rounds"
            )
        strategy.require_independent_plans("a network")

    def open(self, outset: Outset) -> Channel | None:
        import networkx as nx

        if self._is_complete:
            return None
        agents, size = len(self.graph), sum(leaf.nbytes for leaf in jax.tree.leaves(outset.known))
        require_memory(agents * (3.0 * size + 100 * agents), f"a network of {agents:,} agents", "use Delay or Rounds")
        hops = scipy.sparse.csgraph.shortest_path(nx.to_scipy_sparse_array(self.graph), unweighted=True).T
        lags = np.where(np.isfinite(hops), (np.minimum(hops, agents) - 1).clip(0) * float(self.steps), np.inf)
        lags = np.minimum(lags, outset.steps).astype(np.int64)  # news that late never arrives
        known = jax.tree.map(lambda leaf: np.repeat(leaf[None], agents, 0), outset.known)
        return _Relay(known, History.empty(lags[lags < outset.steps].max() + 1, agents), lags)

    def rounds(self, channel: Any, steps: int) -> int:
        return steps if self.graph.number_of_edges() else 0

    def messages_per_round(self, agents: Array) -> Array:
        return self.graph.number_of_edges() + 0 * agents

    @property
    def _is_complete(self) -> bool:
        return self.graph.number_of_edges() == len(self.graph) * (len(self.graph) - 1)


@pytree
class _Relay(Channel):
    history: History
    lags: Array  # [listener, speaker]

    def push(self, news: News, pooled: Statistics, time: Array) -> Self:
        history = self.history.keeping(news, time)
        known = jax.vmap(lambda known, lags: known.record(*history.at(time - lags)))(self.known, self.lags)
        return replace(self, known=known, history=history)
