"""A log's support and experience, held as lists of edges.

One state with many successors widens every row of the `[S, A, K]` layout. So these two build their padded arrays only
when something reads them, as a prior does. Advice under the default model never does.
"""

import math
from functools import cached_property
from typing import Any, Self

import jax
import numpy as np

from ..runtime.limits import require_memory
from .experience import Experience
from .support import Support, lay_out


@jax.tree_util.register_dataclass
class EdgeSupport(Support):
    _edges: np.ndarray

    @classmethod
    def of_edges(cls, states: int, actions: int, edges: np.ndarray) -> Self:
        """From distinct, ascending flat indices into `[S, A, S]`."""
        return _with_only(cls, _edges=edges, shape=(states, actions, lay_out(edges, states)[-1]), nodes=None)

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        return self.mask.shape

    @cached_property
    def successors(self) -> np.ndarray:  # type: ignore[override]
        return self._padded.successors

    @cached_property
    def mask(self) -> np.ndarray:  # type: ignore[override]
        return self._padded.mask

    def padded(self, values: np.ndarray) -> np.ndarray:
        """`[S, A, K]`, from a value for each edge."""
        self._require_room()
        table, (row, slot, _) = np.zeros(self.shape, values.dtype), lay_out(self._edges, self.shape[0])
        table.reshape(-1, self.shape[2])[row, slot] = values
        return table

    @cached_property
    def _padded(self) -> Support:
        self._require_room()
        S, A, _ = self.shape
        return Support.from_edges(S, A, np.unravel_index(self._edges, (S, A, S)))

    def _require_room(self) -> None:
        what = "the table of a log of {:,} states, {:,} actions and up to {:,} next states for each".format(*self.shape)
        require_memory(13.0 * math.prod(self.shape), what, "use coarser labels")


@jax.tree_util.register_dataclass
class EdgeExperience(Experience):
    _edge_counts: np.ndarray

    @classmethod
    def of_edges(cls, counts: np.ndarray, **others: Any) -> Self:
        """From a count for each edge of its space's `EdgeSupport`, and the other fields."""
        return _with_only(cls, _edge_counts=counts, **others)

    @cached_property
    def transition_counts(self) -> np.ndarray:  # type: ignore[override]
        assert isinstance(self.space.support, EdgeSupport)
        return self.space.support.padded(self._edge_counts)


def _with_only[T](cls: type[T], **attributes: Any) -> T:
    """An instance whose other fields are left to the cached properties of the same names."""
    instance = object.__new__(cls)
    vars(instance).update(attributes)
    return instance
