"""Turning what callers of `decide` and `report` give, singly or in batches, into indices."""

import numbers
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from ...spec.labels import Lookup, some_of, spelling
from ...spec.mdp_spec import MDPSpec


class Labels:
    """A prior's states, actions or groups. A label never counts as an index unless the prior has no names."""

    def __init__(self, kind: str, names: Sequence[Hashable]) -> None:
        self.kind, self.names, self.texts = kind, list(names), [spelling(name) for name in names]
        if len(set(self.texts)) < len(names):
            raise ValueError(f"two of the prior's {kind}_names read the same, as 7 and '7' do: rename one")
        self._exact = {label: i for labels in (self.texts, self.names) for i, label in enumerate(labels)}
        self._lookup = Lookup(self.names)

    def index(self, label: Any) -> int:
        found = self._exact.get(label) if isinstance(label, Hashable) else None
        if found is None and (label is None or (found := self._lookup(label)) is None):
            raise ValueError(f"the prior has no {self.kind} {label!r:.200}: it has only {some_of(self.names)}")
        return found

    def indices(self, labels: Sequence[Any]) -> list[int]:
        try:
            return [self._exact[label] for label in labels]
        except (KeyError, TypeError):
            return [self.index(label) for label in labels]


class Vocabulary:
    """All the labels of a prior. One without groups has a single group, whose label is empty."""

    def __init__(self, space: MDPSpec) -> None:
        member = space.member
        self.states, self.actions = Labels("state", member.states), Labels("action", member.actions)
        self.groups = Labels("group", space.group_labels) if space.groups else None
        self.group_texts: list[str] = self.groups.texts if self.groups else [""]
        self._allowed = [tuple(np.flatnonzero(row).tolist()) for row in member.allowed]

    def group_indices(self, labels: Sequence[Any]) -> list[int]:
        """Of recorded steps. A prior without groups takes them all together."""
        if self.groups and "" in labels and "" not in self.groups.texts:
            raise ValueError("the prior has groups, but some step does not say whose it is")
        return self.groups.indices(labels) if self.groups else [0] * len(labels)

    def chosen_groups(self, group: Any, count: int | None) -> list[int]:
        if self.groups is None and group is not None:
            raise ValueError("group= needs a prior that returns a batch of MDPs, one for each group")
        if self.groups and group is None:
            raise ValueError(f"the prior has groups, so say which with group=: {some_of(self.groups.names)}")
        return self.group_indices(column("group", group, count))

    def options(self, states: list[int], allowed: Any, count: int | None) -> list[tuple[int, ...]]:
        """For each state, the actions that both the prior and the call allow."""
        if allowed is None:
            return [self._allowed[state] for state in states]
        is_nested = count is not None and is_batch(allowed) and any(map(_is_collection, allowed))
        wanted = (
            map(self._wanted, column("allowed", allowed, count)) if is_nested else [self._wanted(allowed)] * len(states)
        )
        options = [tuple(a for a in self._allowed[s] if a in own) for s, own in zip(states, wanted, strict=True)]
        if not all(options):
            state = states[options.index(())]
            possible = some_of([self.actions.names[a] for a in self._allowed[state]])
            raise ValueError(f"allowed= leaves no action in state {self.states.names[state]!r}, which has {possible}")
        return options

    def _wanted(self, allowed: Any) -> set[int]:
        """From one label, several, or a mask over the actions."""
        names = self.actions.names
        if allowed is None:
            return set(range(len(names)))
        is_label = not _is_collection(allowed) or (isinstance(allowed, tuple) and allowed in names)
        given = [allowed] if is_label else list(allowed)
        if given and all(isinstance(each, bool | np.bool_) for each in given) and not isinstance(names[0], bool):
            if len(given) != len(names):
                raise ValueError(f"allowed, as a mask, needs an entry for each of the {len(names)} actions")
            return set(np.flatnonzero(given).tolist())
        return set(self.actions.indices(given))


def is_batch(value: Any) -> bool:
    """A tuple is one label, and not a batch."""
    return isinstance(value, list | range) or getattr(value, "ndim", 0) > 0


def column(name: str, value: Any, count: int | None) -> list[Any]:
    """An entry for each member of a batch of `count`, or for a single call if that is None. One value serves all."""
    if count is None or not is_batch(value):
        return [value.item() if getattr(value, "ndim", None) == 0 else value] * (1 if count is None else count)
    if len(value) != count:
        raise ValueError(f"{name} has {len(value)} entries, but the batch has {count}")
    return value.tolist() if hasattr(value, "tolist") else list(value)


def agent_id(agent: Any) -> int | str:
    """As the record holds it."""
    if type(agent) is str or (type(agent) is int and abs(agent) < 2**63):
        return agent
    if agent is None or not isinstance(agent, Hashable) or agent != agent:
        raise TypeError(f"an agent's id must be text, a number or the like, not {agent!r:.200}")
    return agent_id(int(agent)) if isinstance(agent, np.integer) else spelling(agent)


def agent_key(agent: int | str) -> str:
    """Its spelling, so that 7 and "7" are one agent. Most ids are spelt as they stand, which is quicker to see."""
    is_plain = type(agent) is str and agent.isascii() and agent[:1].isalpha() and agent[-1:].isalnum()
    return str(agent) if is_plain else spelling(agent)


def decision_id(given: Any) -> int:
    """From the number, which may have been through text or a float."""
    if type(given) is int:
        return given
    if isinstance(given, str | numbers.Real) and spelling(given).isdecimal():
        return int(spelling(given))
    raise ValueError(f"there is no decision {given!r:.200}: give the `id` of what `decide` returned")


def _is_collection(value: Any) -> bool:
    return is_batch(value) or (hasattr(value, "__iter__") and not isinstance(value, str | np.ndarray))
