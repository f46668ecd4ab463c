"""Which transitions can happen, and the layout that stores only those."""

import functools
import math
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from jax.core import Tracer

from ..runtime.arrays import Array, array_module, pytree, static
from ..runtime.checks import whole_number
from ..runtime.imports import is_instance
from ..runtime.limits import require_memory

if TYPE_CHECKING:
    import networkx as nx

_BYTES_TO_LEARN_A_CELL = 48.0  # a lower bound for one entry of `[S, A, K]`: its prior, its counts and a draw


@pytree
class Support:
    """The possible next states of each state and action.

    Values on transitions are stored as `[S, A, K]`, where K is the longest list of successors. Slot k of a row
    leads to `successors[s, a, k]`, and is in use where `mask[s, a, k]`. When K equals S, slot k is state k.
    """

    successors: Array
    mask: Array
    nodes: tuple[Hashable, ...] | None = static(default=None)

    @classmethod
    def of(cls, declared: Any, states: int, actions: int, action_names: Iterable[Hashable] | None = None) -> "Support":
        """From any form that `MDP` takes: None, a graph, a mask or a support. A traced mask cannot set a layout."""
        if declared is None or isinstance(declared, Tracer):
            return cls.full(states, actions)
        if is_instance(declared, "networkx", "Graph"):
            declared = cls.from_graph(declared, actions if action_names is None else list(action_names))
        support = declared if isinstance(declared, Support) else cls.from_mask(declared)
        if support.shape[:2] != (states, actions):
            raise ValueError(
                "the support has {} states and {} actions, not {} and {}".format(*support.shape[:2], states, actions)
            )
        return support

    @classmethod
    def full(cls, states: int, actions: int) -> Self:
        shape = (states, actions, states)
        return cls(np.broadcast_to(np.arange(states, dtype=np.int32), shape), np.broadcast_to(True, shape))

    @classmethod
    def from_mask(cls, mask: Any) -> Self:
        """From booleans `[S, A, S]`."""
        mask = np.asarray(mask)
        if mask.ndim != 3 or mask.shape[0] != mask.shape[2]:
            raise ValueError(f"a support mask must have shape [S, A, S], not {list(mask.shape)}")
        return cls.from_edges(mask.shape[0], mask.shape[1], np.nonzero(mask))

    @classmethod
    def from_graph(cls, graph: "nx.Graph", actions: int | Sequence[Hashable]) -> Self:
        """From a graph whose nodes, in order, are the states.

        An edge serves every action, unless its `action` attribute names one. Staying put takes a self-loop.
        """
        labels = list(actions if isinstance(actions, Sequence) else range(whole_number("actions", actions)))
        index = {node: i for i, node in enumerate(graph)}
        edges = []
        for source, target, action in graph.to_directed(as_view=True).edges(data="action"):
            if action is not None and action not in labels:
                raise ValueError(f"edge {source!r} -> {target!r} has action {action!r}, not one of {labels}")
            served = range(len(labels)) if action is None else [labels.index(action)]
            edges += [(index[source], a, index[target]) for a in served]
        support = cls.from_edges(len(index), len(labels), np.array(edges, int).reshape(-1, 3).T)
        return cls(support.successors, support.mask, tuple(index))

    @classmethod
    def from_edges(cls, states: int, actions: int, edges: Any) -> Self:
        """From three equally long arrays: states, actions and next states. Repeats count once."""
        cells = np.sort(np.ravel_multi_index(tuple(edges), (states, actions, states)))
        cells = cells[np.diff(cells, prepend=-1) > 0]
        row, slot, width = lay_out(cells, states)
        successors = np.tile(np.arange(width, dtype=np.int32), (states * actions, 1))
        mask = np.zeros(successors.shape, bool)
        successors[row, slot], mask[row, slot] = cells % states, True
        return cls(successors.reshape(states, actions, width), mask.reshape(states, actions, width))

    @property
    def shape(self) -> tuple[int, int, int]:
        return self.mask.shape

    @property
    def is_dense(self) -> bool:
        return self.shape[2] == self.shape[0]

    def compress(self, dense: Array) -> Array:
        """`[..., S, A, S]` to `[..., S, A, K]`, with zeros in unused slots."""
        s, a, _ = np.indices(self.shape, sparse=True)
        return array_module(dense, self).where(self.mask, dense[..., s, a, self.successors], 0)

    def expand(self, values: Array) -> Array:
        """`[..., S, A, K]` to `[..., S, A, S]`. Under a trace, a state may be listed twice, and gets the sum."""
        if self.is_dense:
            return values
        (S, A, _), xp, batch = self.shape, array_module(values, self), values.shape[:-3]
        cells = self.successors + S * xp.arange(S * A).reshape(S, A, 1)
        require_memory(8.0 * math.prod(batch) * S * A * S, "the dense form of this table", "keep it sparse")
        dense = xp.zeros((*batch, S * A * S), values.dtype)
        if xp is np:
            dense[..., cells[self.mask]] = values[..., self.mask]
        else:
            added = xp.where(self.mask, values, 0).reshape(*batch, -1)
            dense = dense.at[..., cells.ravel()].add(added, mode="promise_in_bounds", wrap_negative_indices=False)
        return dense.reshape(*batch, S, A, S)

    def adopt(self, other: "Support", values: np.ndarray) -> np.ndarray:
        """Move `[..., S, A, K]` from another support's layout to this one. What lies outside this one is dropped."""
        if self.is_dense and other.is_dense:
            return np.where(self.mask, values, 0)
        s, a, k = np.nonzero(other.mask)
        slot = self.slots(s, a, other.successors[s, a, k])
        s, a, k, slot = (index[slot >= 0] for index in (s, a, k, slot))
        result = np.zeros((*values.shape[:-1], self.shape[2]), values.dtype)
        result[..., s, a, slot] = values[..., s, a, k]
        return result

    def narrowed(self, keep: np.ndarray) -> Self:
        """The support of just the slots in `keep`, in its own tightest layout."""
        if keep.sum(-1).max() == self.shape[0]:
            return type(self)(self.successors, keep)
        s, a, k = np.nonzero(keep)
        return self.from_edges(*self.shape[:2], (s, a, self.successors[s, a, k]))

    def slots(self, states: np.ndarray, actions: np.ndarray, next_states: np.ndarray) -> np.ndarray:
        """The slot of each transition, or -1 where it is outside the support."""
        if self.is_dense:
            return np.where(self.mask[states, actions, next_states], next_states, -1)
        S, A, _ = self.shape
        cells, slots = self._lookup
        wanted = (states * np.int64(A) + actions) * S + next_states
        place = cells.searchsorted(wanted)
        return np.where(cells[place] == wanted, slots[place], -1)

    @functools.cached_property
    def _lookup(self) -> tuple[np.ndarray, np.ndarray]:
        """The edges as ascending flat indices into `[S, A, S]`, and their slots, each with an entry past the end."""
        (S, A, K), used = self.shape, np.flatnonzero(self.mask)
        return np.append(used // K * S + self.successors.ravel()[used], S * A * S), np.append(used % K, -1)


def lay_out(edges: np.ndarray, states: int) -> tuple[np.ndarray, np.ndarray, int]:
    """For distinct, ascending flat indices into `[S, A, S]`: the row and slot of each, and the slots in a row."""
    row, target = np.divmod(edges, np.int64(states))
    slot = np.arange(len(row)) - np.searchsorted(row, row)
    width = int(slot.max(initial=0)) + 1
    return row, target if width == states else slot, width


def require_room_for_rows(shape: tuple[int, ...]) -> None:
    """Refuse a table of transitions that is too large to learn, before it is allocated."""
    what = f"an MDP with transitions of shape {list(shape)}"
    require_memory(_BYTES_TO_LEARN_A_CELL * math.prod(shape), what, "declare a support, or use fewer states")
