"""Which group each agent is in, and which of the sampler's draws it gets."""

from collections.abc import Hashable, Iterable, Mapping, Set

import numpy as np

from ..spec.labels import WHOLE, places, spelling
from ..spec.mdp_spec import MDPSpec

_LEAST_DRAWS = 64


def membership_of(space: MDPSpec, groups: Iterable[Hashable] | None, agents: int) -> np.ndarray | None:
    """The index of each agent's group: by default i mod G. None if the prior has just one MDP."""
    if groups is None:
        return np.arange(agents) % space.group_count if space.group_count > 1 else None
    if space.groups is None:
        raise ValueError("groups= needs a prior that returns a batch of MDPs, one for each group")
    if isinstance(groups, Mapping) and groups.keys() >= set(range(agents)):
        groups = [groups[agent] for agent in range(agents)]
    if isinstance(groups, str | Mapping | Set) or not isinstance(groups, Iterable):
        raise TypeError(f"groups must list the group of each agent, not be {groups!r}")
    if len(labels := list(groups)) != agents:
        raise ValueError(f"groups must list the group of each of the {agents} agents, but has {len(labels)} entries")
    names = space.group_names
    if names and not any(WHOLE.fullmatch(spelling(name)) for name in names):  # so a number can only be an index
        by_index = {str(i): name for i, name in enumerate(names)}
        labels = [by_index.get(spelling(label), label) for label in labels]
    indices = np.array(places("group", labels, names, space.groups, "groups="), np.int64)
    return indices if space.group_count > 1 else None


def places_within(groups: np.ndarray) -> np.ndarray:
    """Each agent's number among those of its group."""
    order = np.argsort(groups, kind="stable")
    return (np.arange(len(groups)) - np.searchsorted(groups[order], groups[order]))[np.argsort(order)]


def draws_needed(groups: np.ndarray) -> int:
    """How many positions these agents need between them.

    Agents of one group never share one. Those of different groups may, as each still draws the exact sites for itself.
    """
    return max(int(np.bincount(groups).max(initial=0)), min(len(groups), _LEAST_DRAWS))


def dealt(positions: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """A position for each of these agents, dealt to one group after another."""
    return positions[np.argsort(np.argsort(groups, kind="stable")) % max(len(positions), 1)]
