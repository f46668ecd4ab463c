"""Groups that each have their own rows or means, drawn from one belief that is the same for all of them.

Groups with equal counts then add equal terms to the evidence. A sampler reads the evidence thousands of times in a
refit, so the groups' data are first *condensed* to their distinct counts, whose number hardly grows with the groups.
"""

from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from ..runtime.arrays import Array, pytree, static
from ..spec.mdp_spec import MDPSpec
from ..spec.statistics import Statistics
from .base import Belief, Parameters


@pytree
class Condensed(Statistics):
    summaries: dict[str, Any]  # by the part of the MDP: what its belief's `condense` gave


@pytree
class Exchangeable(Belief):
    each: Belief  # about one group
    groups: int = static()
    part: str = static()  # "transitions" or "rewards"

    def update(self, statistics: Statistics) -> Any:
        return self._stacked().update(statistics)

    def log_evidence(self, statistics: Statistics) -> Array:
        if isinstance(statistics, Condensed) and self.part in statistics.summaries:
            return self.each.condensed_log_evidence(statistics.summaries[self.part])
        return self._stacked().log_evidence(statistics)

    def of_group(self, group: Array, states: int) -> Any:
        return self.each

    def parameters(self) -> Parameters:
        return self.each.parameters()

    def check(self, spec: MDPSpec) -> None:
        self.each.check(spec.member)

    def _stacked(self) -> Belief:
        return jax.tree.map(lambda table: jnp.tile(table, (self.groups, *[1] * (table.ndim - 1))), self.each)


class Histogram(NamedTuple):
    """For each entry of a table, the distinct positive values that it has among the groups, along a first axis."""

    values: Array  # 0 where it is only padding
    groups: Array  # how many have each value
    sums: tuple[Array, ...] = ()  # of further tables, over those groups

    @classmethod
    def of(cls, table: np.ndarray, groups: int, *others: np.ndarray) -> Self:
        """On the host, from tables that are stacked over the groups."""
        shape, cells = (len(table) // groups, *table.shape[1:]), np.flatnonzero(table)
        size = table.size // groups
        levels, level = np.unique(table.ravel()[cells], return_inverse=True)
        keys, key = np.unique(cells % size * len(levels) + level, return_inverse=True)
        entry, level = np.divmod(keys, max(len(levels), 1))
        rank = np.arange(len(keys)) - np.searchsorted(entry, entry)

        def laid_out(column: np.ndarray) -> np.ndarray:
            result = np.zeros((rank.max(initial=0) + 1, size))
            result[rank, entry] = column
            return result.reshape(-1, *shape)

        sums = tuple(laid_out(np.bincount(key, other.ravel()[cells])) for other in others)
        return cls(laid_out(levels[level]), laid_out(np.bincount(key)), sums)

    def log_rising(self, start: Array) -> Array:
        """The sum over groups and entries of log Γ(start + value) − log Γ(start)."""
        values, groups = (table.reshape(len(table), -1) for table in (self.values, self.groups))
        return _log_rising(jnp.where(groups[0] > 0, start.ravel(), 1), values, groups)


def padded_alike(summaries: list[Any], groups: int) -> list[Any]:
    """Summaries of several data sets in the same shapes. Those grow in coarse steps, as each new one compiles again."""

    def pad(*tables: np.ndarray) -> list[np.ndarray]:
        length = 32
        while length < max(map(len, tables)) or length * tables[0][0].size < 1024:
            length *= 4
        return [np.pad(x, [(0, min(length, groups) - len(x))] + [(0, 0)] * (x.ndim - 1)) for x in tables]

    structure, columns = jax.tree.structure(summaries[0]), map(pad, *map(jax.tree.leaves, summaries))
    return [jax.tree.unflatten(structure, leaves) for leaves in zip(*columns, strict=True)]


@jax.custom_jvp
def _log_rising(start: Array, values: Array, groups: Array) -> Array:
    return _rising_terms(start, values, groups)[0].sum()


@_log_rising.defjvp
def _log_rising_slope(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    """By hand, since JAX would keep every step of the series in memory."""
    terms, slopes = _rising_terms(*primals)
    return terms.sum(), slopes.sum(0) @ tangents[0]


def _rising_terms(start: Array, values: Array, groups: Array) -> tuple[Array, Array]:
    """Each term and its slope, within 10⁻¹² of each, from log Γ(x) = (x − ½) log(x + 8) − x + a small remainder.

    That is far cheaper than `gammaln`, and stays accurate for a huge start, where a difference of two would be noise.
    The barriers keep the series out of XLA's fused sums, in which it runs five times slower.
    """
    ends, (first, first_slope) = lax.optimization_barrier((start + values, _remainder(start)))
    (last, last_slope), growth = _remainder(ends), jnp.log1p(values / (start + 8))
    terms = (start - 0.5) * growth + values * (jnp.log(ends + 8) - 1) + last - first
    return lax.optimization_barrier((groups * terms, groups * (growth + last_slope - first_slope)))


def _remainder(x: Array) -> tuple[Array, Array]:
    """That remainder up to a constant, and ψ(x) − log(x + 8), by Stirling's series at x + 8."""
    y, w = x * (x + 7), 1 / (x + 8)
    v = w * w
    product = (y * v) * ((y + 6) * v) * ((y + 10) * v) * ((y + 12) * v)  # x (x + 1) ... (x + 7) / (x + 8)⁸
    reciprocals = (2 * x + 7) * (1 / y + 1 / (y + 6) + 1 / (y + 10) + 1 / (y + 12))  # 1 / x + ... + 1 / (x + 7)
    series = w * (1 / 12 - v * (1 / 360 - v * (1 / 1260 - v * (1 / 1680 - v / 1188))))
    slope = w / 2 + v * (1 / 12 - v * (1 / 120 - v * (1 / 252 - v * (1 / 240 - v / 132))))
    return series - jnp.log(product), -slope - reciprocals
