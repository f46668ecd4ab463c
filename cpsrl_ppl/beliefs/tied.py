"""Beliefs about a site whose entries each serve several pairs, as when all groups share their rows.

Pairs that are *tied* to one entry pool their data, and get the same draw. The site's own belief is an ordinary one,
about an MDP that has a state for each of its entries, and one action.
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.arrays import Array, array_module, block_of, pytree
from ..spec.mdp_spec import MDPSpec
from ..spec.rewards import parameters_of
from ..spec.statistics import Statistics
from .base import Belief, Parameters, RewardBelief, RewardDraw, Rows, TransitionBelief, normalised
from .dirichlet import DirichletTransitions


class _Tied(Belief):
    site: Any

    def pooled(self, statistics: Statistics) -> Statistics:
        """The data of each of the site's entries."""
        raise NotImplementedError

    def update(self, statistics: Statistics) -> Self:
        return replace(self, site=self.site.update(self.pooled(statistics)))  # type: ignore[type-var]

    def posterior_of_group(self, statistics: Statistics, group: Array, states: int) -> Belief:
        return self.update(statistics).of_group(group, states)

    def log_evidence(self, statistics: Statistics) -> Array:
        return self.site.log_evidence(self.pooled(statistics))

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        return self.site.move_noise(noise, key, self.pooled(earlier), self.pooled(now))


@pytree
class TiedTransitions(_Tied, TransitionBelief):
    site: DirichletTransitions
    index: Array  # [S, A, K]: each slot's entry of the flattened site; -1 in a slot that is not in use

    def pooled(self, statistics: Statistics) -> Statistics:
        shape, counts = self.site.concentration.shape, statistics.transition_counts
        total = jnp.zeros(np.prod(shape), counts.dtype).at[self.index].add(counts).reshape(shape)
        return Statistics(total, total.sum(-1), None, None, None)

    def sample(self, key: Array, dtype: Any) -> Rows:
        return self._rows(self.site.sample(key, dtype).weights)

    def draw_noise(self, key: Array) -> Parameters:
        return self.site.draw_noise(key)

    def realise(self, noise: Parameters) -> Rows:
        return self._rows(self.site.realise(noise).weights)

    def mean(self) -> Array:
        return _spread(self.site.mean(), self.index, 3)

    def doubt(self) -> Array:
        return DirichletTransitions(self.parameters()["concentration"]).doubt()

    def at(self, pairs: tuple[Array, Array]) -> Self:
        return self._narrowed(self.index[pairs])

    def of_group(self, group: Array, states: int) -> Self:
        return self._narrowed(block_of(self.index, group, states))

    def parameters(self) -> Parameters:
        return {"concentration": _spread(self.site.concentration, self.index, 3), "entries": self.index}

    def check(self, spec: MDPSpec) -> None:
        DirichletTransitions(self.parameters()["concentration"]).check(spec)

    def _rows(self, weights: Array) -> Rows:
        drawn = jnp.where(self.index >= 0, weights.ravel()[self.index], 0)
        return Rows(drawn, site=normalised(weights))

    def _narrowed(self, index: Array) -> Self:
        """The belief about just these rows, which draws no more of the site than they need."""
        entries, _, K = self.site.concentration.shape
        if entries <= index[..., 0].size:
            return replace(self, index=index)
        used, places = _distinct(index.max(-1).clip(0) // K)
        index = jnp.where(index >= 0, places[..., None] * K + index % K, -1)
        return type(self)(DirichletTransitions(self.site.concentration[used]), index)


@pytree
class TiedRewards(_Tied, RewardBelief):
    site: RewardBelief
    index: Array  # [S, A]: each pair's entry of the site
    scale: Array | None  # [S, A]: each pair's own noise, in a family that has one. The site's belief takes it to be 1

    @property
    def signed(self) -> tuple[str, ...]:  # type: ignore[override]
        return (*self.site.signed, "entries")

    @property
    def mean_range(self) -> tuple[float, float] | None:  # type: ignore[override]
        return self.site.mean_range

    def pooled(self, statistics: Any) -> Statistics:
        weights = None if self.scale is None else self.scale**-2
        moments = statistics.rewards.pooled(self.index, (self._entries, 1), weights)
        return Statistics(moments.count[..., None], moments.count, moments, None, None)

    def log_evidence(self, statistics: Any) -> Array:
        stretch = 0 if self.scale is None else (statistics.rewards.count * jnp.log(self.scale)).sum()
        return super().log_evidence(statistics) - stretch

    def sample(self, key: Array, dtype: Any = float) -> RewardDraw:
        return self._rewards(self.site.sample(key, dtype))

    def draw_noise(self, key: Array, dtype: Any = float) -> Parameters:
        return self.site.draw_noise(key, dtype)

    def realise(self, noise: Parameters) -> RewardDraw:
        return self._rewards(self.site.realise(noise))

    def mean(self) -> Array:
        return _spread(self.site.mean(), self.index, 2)

    def spread(self) -> Array:
        return _spread(self.site.spread(), self.index, 2)

    def skew(self) -> Array:
        return _spread(self.site.skew() + 0 * self.site.spread(), self.index, 2)

    def of_group(self, group: Array, states: int) -> Self:
        index, scale = jax.tree.map(lambda table: block_of(table, group, states), (self.index, self.scale))
        if self._entries <= index.size:
            return type(self)(self.site, index, scale)
        used, places = _distinct(index)
        return type(self)(jax.tree.map(lambda table: table[used], self.site), places, scale)

    def parameters(self) -> Parameters:
        spread = {name: _spread(table, self.index, 2) for name, table in self.site.parameters().items()}
        return spread | {"entries": self.index} | ({} if self.scale is None else {"noise": self.scale})

    @property
    def _entries(self) -> int:
        return len(jax.tree.leaves(self.site)[0])

    def _rewards(self, drawn: RewardDraw) -> RewardDraw:
        parameters = {name: table.ravel()[self.index] for name, table in (parameters_of(drawn.rewards) or {}).items()}
        if self.scale is not None:
            parameters["scale"] *= self.scale
        return RewardDraw(type(drawn.rewards)(**parameters, validate_args=False), drawn.sites)


def _spread(table: Array, index: Array, rank: int) -> Array:
    """The table's entries at a flat index of this rank, or 0 at -1. Both may have a first axis, for several draws."""
    xp, flat = array_module(table, index), (*index.shape[:-rank], -1)
    return xp.where(
        index >= 0, xp.take_along_axis(table.reshape(flat), index.reshape(flat), -1).reshape(index.shape), 0
    )


def _distinct(entries: Array) -> tuple[Array, Array]:
    """The different ones of these entries, padded to as many, and the place of each among those."""
    used, places = jnp.unique(entries.ravel(), return_inverse=True, size=entries.size)
    return used, places.reshape(entries.shape)
