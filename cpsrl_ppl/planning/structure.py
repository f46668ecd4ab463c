"""The structure of an MDP: its graph, classes, diameter and bias span."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import networkx as nx
import numpy as np

from ..spec.mdp import MDP
from .planner import plan


def graph(mdp: MDP) -> nx.DiGraph:
    """States by name, with an edge wherever some action can lead. `probability` is the best action's."""
    if mdp.batch_shape:
        raise ValueError("this takes a single MDP, not a batch")
    names = mdp.state_names
    result = nx.DiGraph()
    result.add_nodes_from(names)
    s, a, k = np.nonzero((mdp.rows > 0) & mdp.space.playable[..., None])
    edges = sorted(zip(mdp.rows[s, a, k].tolist(), s, mdp.support.successors[s, a, k], strict=True))
    edges += [(1.0, end, end) for end in np.flatnonzero(mdp.terminal)]
    result.add_edges_from((names[u], names[v], {"probability": p}) for p, u, v in edges)
    return result


def communicating_classes(mdp: MDP) -> list[set[Hashable]]:
    """The largest sets of states that can all reach each other, each before the sets that it can reach."""
    condensed = nx.condensation(graph(mdp))
    return [condensed.nodes[node]["members"] for node in nx.topological_sort(condensed)]


def reachable(mdp: MDP, source: Hashable | None = None) -> set[Hashable]:
    """The states that some policy can reach from `source`, or by default from the start."""
    names = mdp.state_names
    if source is not None and source not in names:
        raise ValueError(f"{source!r} is not a state of this MDP")
    sources = [names[s] for s in np.flatnonzero(mdp.initial)] if source is None else [source]
    return {state for layer in nx.bfs_layers(graph(mdp), sources) for state in layer}


def diameter(mdp: MDP) -> float:
    """The longest expected travel time between two states, under the best policy for each journey."""
    if not nx.is_strongly_connected(graph(mdp)):
        return float("inf")
    S, A = mdp.space.shape
    # If each step costs 1 until the target is reached, the bias is minus the travel time.
    journeys = (replace(mdp.space, terminal=np.arange(S) == target) for target in range(S))
    return max(bias_span(MDP.assemble(space, mdp.rows, -np.ones((S, A)))) for space in journeys)


def bias_span(mdp: MDP) -> Any:
    """The largest difference in optimal bias between two states; an array of them for a batch."""
    return np.ptp(np.asarray(plan(mdp).bias), axis=-1)
