"""The sum of a quantity over a sparse chain's visits until it leaks away, by factorising or by Krylov iteration.

Both subtract, so they are trusted only for a chain that is shown to leak soon enough. Their result is refined until
each equation holds to its own rounding error.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import LinearOperator, bicgstab, gcrotmk, splu

from ..runtime.checks import ConvergenceError

_LONGEST = 1e11  # expected jumps before the leak. A solution's error is this many roundings, before it is refined
_NUDGE = 1e-14  # a further leak, which keeps the factors finite
_ROUNDING, _UNDERFLOW = 2.0**-48, 1e-280
_ROUGH, _CLOSE = 1e-7, 1e-6  # the residual that iteration leaves; a correction after which only rounding is left
_PASSES, _ITERATIONS, _RESTARTS = 50, 1000, 200
_BAND = 16


class LeakyChain:
    """`moves[i, j]` is the chance of a move to another state. What neither moves nor leaks stays where it is."""

    def __init__(self, moves: sparse.csr_array, leak: np.ndarray, factorise: bool = False) -> None:
        self._way_out = leak + moves.sum(1)
        self._jumps, self._leak = scaled(moves, 1 / self._way_out), leak / self._way_out
        self._sources, self._is_direct = sources(moves), factorise or _fills_little(moves)
        part = self._jumps if self._is_direct else _backbone(self._jumps)
        self._factors = None
        if self._is_direct or part.sum() > len(leak) / 2:
            system = sparse.csr_array((1 + _NUDGE) * sparse.eye_array(len(leak)) - part)
            self._factors = splu(system.T, _ordering(system), diag_pivot_thresh=0, relax=1, panel_size=4)

    def leaks_soon(self) -> bool:
        """Any positive vector that falls by a half at each jump, on average, bounds the expected number of jumps."""
        ones = np.ones(len(self._leak))
        jumps = self._rough(ones, False)
        return bool(jumps.min() > 0 and jumps.max() < _LONGEST and (self._fall(jumps) > 0.5).all())

    def solve(self, vector: np.ndarray, transposed: bool = False) -> np.ndarray:
        """The expected sum of `vector` from each state; or if `transposed`, the visits to each from those starts."""
        vector, jumps = (vector, self._jumps.T) if transposed else (vector / self._way_out, self._jumps)
        solution, residual = np.zeros(len(vector)), vector
        is_close = False
        for _ in range(_PASSES):
            if not residual.any():
                return solution / self._way_out if transposed else solution
            solution += (step := self._rough(residual, transposed))
            residual = vector - (solution - jumps @ solution if transposed else self._fall(solution))
            if is_close := is_close or abs(step).max() <= _CLOSE * abs(solution).max():
                # From now on, the rounding of large entries would hide the errors of small ones.
                size = abs(vector) + abs(solution) + jumps @ abs(solution)
                residual[abs(residual) <= _ROUNDING * size + _UNDERFLOW * (size.max() + _ROUNDING)] = 0
        raise ConvergenceError("the values of a policy did not converge: give a horizon or a smaller discount")

    def _fall(self, values: np.ndarray) -> np.ndarray:
        """The expected fall over one jump. Taking differences first keeps it accurate where values are nearly equal."""
        falls = self._jumps.data * (values[self._sources] - values[self._jumps.indices])
        return self._leak * values + np.bincount(self._sources, falls, len(values))

    def _rough(self, vector: np.ndarray, transposed: bool) -> np.ndarray:
        def inverse(x: np.ndarray) -> np.ndarray:
            return self._factors.solve(x, "N" if transposed else "T") if self._factors else x

        if self._is_direct:
            return inverse(vector)
        jumps, unit = self._jumps.T if transposed else self._jumps, abs(vector).max()
        system = LinearOperator(jumps.shape, lambda x: (y := inverse(x)) - jumps @ y, dtype=float)
        vector = vector / unit
        # BiCGSTAB is the faster, but can break down or stray, above all from an even start. GCROT is the steadier.
        with np.errstate(all="ignore"):
            start = vector * np.random.default_rng(0).random(len(vector))
            solution = bicgstab(system, vector, start, rtol=_ROUGH, maxiter=_ITERATIONS)[0]
            failed = not np.linalg.norm(vector - system @ solution) <= 100 * _ROUGH * np.linalg.norm(vector)
        if failed:
            solution, failed = gcrotmk(system, vector, rtol=_ROUGH, maxiter=_RESTARTS, m=15, k=5)
        if failed:
            raise ConvergenceError("a policy's chain mixes too slowly to value: give a horizon or a smaller discount")
        return unit * inverse(solution)


def sources(matrix: sparse.csr_array) -> np.ndarray:
    """The row of each stored entry."""
    return np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))


def scaled(matrix: sparse.csr_array, factors: np.ndarray) -> sparse.csr_array:
    """With each row multiplied by its factor."""
    data = matrix.data * np.repeat(factors, np.diff(matrix.indptr))
    return sparse.csr_array((data, *sparse.safely_cast_index_arrays(matrix)), matrix.shape)


def only(matrix: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    """With just these of its stored entries."""
    result = sparse.csr_array((matrix.data * keep, matrix.indices, matrix.indptr), matrix.shape, copy=True)
    result.eliminate_zeros()
    return result


def without_loops(matrix: sparse.csr_array) -> sparse.csr_array:
    return only(matrix, sources(matrix) != matrix.indices)


def _fills_little(moves: sparse.csr_array) -> bool:
    """Whether the graph, less a few hubs, is no wider than a flat grid. The factors of a wider one are nearly dense."""
    S, links = moves.shape[0], sparse.csr_array(moves + moves.T)
    degrees, rows = np.diff(links.indptr), sources(links)
    is_hub = degrees > max(np.quantile(degrees, 1 - S**-0.5), 4 * degrees.mean())
    links = only(links, ~is_hub[rows] & ~is_hub[links.indices])
    place = np.empty(S)
    place[reverse_cuthill_mckee(links, symmetric_mode=True)] = np.arange(S)
    return bool(np.square(place[sources(links)] - place[links.indices]).sum() <= 4.0 * S * links.nnz)


def _ordering(system: sparse.csr_array) -> str:
    """Minimum degree fills in least, but is quadratic in a hub's links. COLAMD sets aside hubs past this size."""
    most = max(np.diff(system.indptr).max(), np.bincount(system.indices).max())
    return "COLAMD" if most > 10 * system.shape[0] ** 0.5 else "MMD_AT_PLUS_A"


def _backbone(jumps: sparse.csr_array) -> sparse.csr_array:
    """A likely part that is cheap to factorise: each state's dominant jump, or the jumps to nearby indices."""
    parts = jumps.data > 0.5, abs(sources(jumps) - jumps.indices) <= _BAND
    return only(jumps, max(parts, key=lambda part: jumps.data @ part))
