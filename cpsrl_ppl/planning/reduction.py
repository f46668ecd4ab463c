"""Exact values of a large Markov chain, on the host, by removing whole sets of states at a time.

As in `chain.py`, a state's way out is summed and never found by subtraction, so rare escapes stay accurate. Each stage
removes one set, and leaves the chain as it is seen from the other states:

- *anchors*, which have no way out. There is one in each closed class, and arriving at one counts as a leak;
- states with no move between them. Paths, cycles and trees shrink geometrically in this way;
- the bulk of a grid or a tangled graph, all but one state of each trap, by `linear.py`;
- a small or dense rest, as a dense matrix.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.linalg import lu_solve, solve_triangular
from scipy.sparse.csgraph import connected_components

from ..runtime.checks import ConvergenceError
from .chain import NEVER
from .linear import LeakyChain, only, scaled, sources, without_loops

_SMALL, _LARGEST_DENSE = 400, 1500  # states
_DENSE_SHARE = 1 / 30  # of the matrix
_MOST_MOVES = 2e7  # beyond which removing states is given up
_WORTHWHILE = 0.1  # share of the states that a stage must remove
_RARE = 1e-6  # a set that is left only by jumps less likely than this is a trap
_MOST_TRAPS = 32

type _Solver = Callable[[np.ndarray, bool], np.ndarray]  # as `LeakyChain.solve`, within the removed states


class _Stage(NamedTuple):
    removed: np.ndarray  # a mask of the states that were left before it
    solve: _Solver
    entries: sparse.csr_array  # moves from the other states to the removed ones
    exits: sparse.csr_array  # and back


class Reduction:
    """Of the chain with these moves `[S, S]` and this chance of leaking at each step. Some `anchors` may be given."""

    def __init__(self, moves: sparse.csr_array, leak: float, anchors: np.ndarray | None = None) -> None:
        S = moves.shape[0]
        self.anchors = np.zeros(S, bool) if anchors is None else anchors.copy()
        self._stages: list[_Stage] = []
        # The chain among the states that are left, and how many steps each of its own takes.
        self._states, self._moves = np.arange(S), without_loops(moves)
        self._leak, self._time = np.full(S, leak), np.ones(S)
        self._bulk_limit, self._rng = S, np.random.default_rng(0)
        while len(self._states):
            self._reduce()

    def solve(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        """As `LeakyChain.solve`, up to the first arrival at an anchor. It is 0 at those."""
        parts = []
        for removed, solve, entries, exits in self._stages:
            parts.append(solve(vector[removed], transposed))
            vector = vector[~removed] + (exits.T if transposed else entries) @ parts[-1]
        for (removed, solve, entries, exits), part in zip(self._stages[::-1], parts[::-1], strict=True):
            later, vector = vector, np.empty(len(removed))
            vector[~removed] = later
            vector[removed] = part + solve((entries.T if transposed else exits) @ later, transposed)
        return vector

    def _reduce(self) -> None:
        moves, S = self._moves, len(self._states)
        way_out = self._leak + moves.sum(1)
        if (stuck := self.anchors[self._states] | (way_out <= NEVER * self._time)).any():
            self.anchors[self._states[stuck]] = True
            self._leak = self._leak + moves @ stuck
            return self._remove(stuck, lambda vector, _: np.zeros(len(vector)), lambda exits: exits * 0)
        if S <= _SMALL or moves.nnz >= _DENSE_SHARE * S * S:
            return self._remove_all()
        leaving, entering = np.diff(moves.indptr).astype(float), np.bincount(moves.indices, minlength=S)
        growth = leaving * entering - leaving - entering  # at most this many more moves, if a state is removed
        if (growth <= 0).mean() < _WORTHWHILE or (apart := self._apart(growth, growth <= 0)).mean() < _WORTHWHILE:
            if moves.nnz and self._bulk_limit >= S and self._remove_bulk(way_out):
                return None
            if S <= _LARGEST_DENSE:
                return self._remove_all()
            apart = self._apart(growth, growth <= np.quantile(growth, 0.75))
            if moves.nnz > _MOST_MOVES:
                raise ConvergenceError(
                    "a policy's chain is too tangled to solve directly, and has too many traps or mixes too slowly to "
                    "solve by iteration: give a horizon or a smaller discount"
                )
        stay = 1 / way_out[apart]
        return self._remove(apart, lambda vector, _: stay * vector, lambda exits: scaled(exits, stay))

    def _remove(self, removed: np.ndarray, solve: _Solver, onward: Callable[[sparse.csr_array], np.ndarray]) -> None:
        """`onward` turns the exits into the chances of where the chain next is outside the removed states."""
        rest = ~removed
        rows, exits = self._moves[rest], self._moves[removed][:, rest]
        entries = rows[:, removed]
        self._stages.append(_Stage(removed, solve, entries, exits))
        self._moves = without_loops(rows[:, rest] + entries @ sparse.csr_array(onward(exits)))
        self._leak, self._time = (x[rest] + entries @ solve(x[removed], False) for x in (self._leak, self._time))
        self._states = self._states[rest]

    def _apart(self, cost: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Cheap candidates with no move between them, by two rounds of Luby's algorithm."""
        rank, chosen = cost.clip(0) + self._rng.random(len(cost)), np.zeros(len(cost), bool)
        first, second = sources(self._moves), self._moves.indices
        for _ in range(2):
            among = candidates[first] & candidates[second]
            first, second, wins = first[among], second[among], candidates.copy()
            wins[np.where(rank[first] > rank[second], first, second)] = False
            chosen |= wins
            candidates = candidates & ~wins
            candidates[first[wins[second]]] = candidates[second[wins[first]]] = False
        return chosen

    def _remove_bulk(self, way_out: np.ndarray) -> bool:
        """Unless a trap was missed. Removing other states brings it to light, so this is tried again later."""
        jumps = scaled(self._moves, 1 / way_out)
        mass = np.ones(len(way_out))
        for _ in range(64):
            mass += mass @ jumps
        closed, traps = (_heaviest_of_closed_classes(each, mass) for each in (jumps, only(jumps, jumps.data > _RARE)))
        is_linked = closed.sum() < traps.sum() <= min(_MOST_TRAPS, len(mass) - 1)
        kept = traps if is_linked else closed
        rows = self._moves[~kept]
        self._bulk_limit = len(way_out) // 2
        bulk = LeakyChain(rows[:, ~kept], self._leak[~kept] + rows @ kept)

        def onward(exits: sparse.csr_array) -> np.ndarray:
            """From a closed class's state, it can only be that state again."""
            if not is_linked:
                return exits * 0
            return np.column_stack([bulk.solve(column) for column in exits.T.toarray()])

        try:
            if not bulk.leaks_soon():
                return False
        except ConvergenceError:
            return False
        self._remove(~kept, bulk.solve, onward)
        return True

    def _remove_all(self) -> None:
        """By an LU factorisation that halves the rows recursively, so that matrix products do the work."""
        S = len(self._states)
        table, stuck = -np.column_stack([self._moves.toarray(), self._leak, self._time]), np.zeros(S, bool)

        def factorise(low: int, high: int) -> None:
            if high - low == 1:
                row = table[low]
                row[low] = -row[high:-1].sum()
                if row[low] <= -NEVER * row[-1]:
                    row[:], row[low], row[S], stuck[low] = 0, 1, -1, True
                return
            middle = (low + high) // 2
            factorise(low, middle)
            upper, lower, pivots = table[low:middle], table[middle:high], slice(low, middle)
            lower[:, pivots] = solve_triangular(upper[:, pivots], lower[:, pivots].T, "T", check_finite=False).T
            lower[:, middle:] -= lower[:, pivots] @ upper[:, middle:]
            factorise(middle, high)

        factorise(0, S)
        self.anchors[self._states[stuck]] = True
        factors = np.asfortranarray(table[:, :S]), np.arange(S)

        def solve(vector: np.ndarray, transposed: bool) -> np.ndarray:
            return lu_solve(factors, vector * ~stuck, int(transposed), check_finite=False) * ~stuck

        self._remove(np.ones(S, bool), solve, lambda exits: exits)


def heaviest(labels: np.ndarray, mass: np.ndarray) -> np.ndarray:
    """For each label that occurs, in order, its entry with the most mass."""
    order = np.lexsort((-mass, labels))
    return order[np.diff(labels[order], prepend=-1) > 0]


def _heaviest_of_closed_classes(moves: sparse.csr_array, mass: np.ndarray) -> np.ndarray:
    _, labels = connected_components(moves, connection="strong")
    source, mask = labels[sources(moves)], np.zeros(len(mass), bool)
    mask[np.delete(heaviest(labels, mass), source[source != labels[moves.indices]])] = True
    return mask
