"""An independent Dirichlet distribution for each row."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.scipy.special import gammaln

from ...runtime.arrays import Array, aligned_copy, block_of, pytree, static
from ...runtime.checks import first_true_index
from ...spec.mdp_spec import MDPSpec
from ...spec.statistics import Statistics
from ...spec.support import Support
from .. import variates
from ..base import Parameters, Rows, TransitionBelief, normalised
from ..exchangeable import Histogram
from . import sticks

_FLOAT32_CONCENTRATION = 2.0**24  # up to this, a row's spread is thousands of times float32's rounding
_SLOT_COST = 4  # in planning, a slot of a list costs as much as this many cells of a dense row

_FEW_CELLS = 2**12  # soon most of so few have data, and setting apart those that have none saves nothing
_HUGE = 1e7


@pytree
class DirichletTransitions(TransitionBelief):
    """The fields after the first only choose among exact ways to draw. `relaid` sets the static ones."""

    concentration: Array
    partition: variates.Partition | None = None
    lists: sticks.Sticks | None = None
    prior_total: Array | None = None  # [S, A], after `update`, if the prior suits stick-breaking
    may_be_small: bool = static(default=True)  # some concentration may lie strictly between 0 and 1
    is_flat: bool = static(default=False)  # every prior concentration is 0 or 1
    may_be_sharp: bool = static(default=True)  # some prior concentration may be too large for float32 draws
    slots: int | None = static(default=None)  # the length of a list, if the prior suits stick-breaking

    def update(self, statistics: Statistics) -> Self:
        counts = statistics.transition_counts
        total = self.concentration + counts
        has_lists = jnp.issubdtype(counts.dtype, jnp.integer)  # they cannot hold counts that have faded below 1
        return replace(
            self,
            concentration=total,
            partition=variates.partition(total) if self.is_flat else None,
            lists=sticks.gather(self.concentration, counts, self.slots) if self.slots and has_lists else None,
            prior_total=len(total) * self.concentration[..., 0] if self.slots else None,
        )

    def log_evidence(self, statistics: Statistics) -> Array:
        def log_rising(start: Array, count: Array) -> Array:
            start = jnp.where(count > 0, start, 1)
            # For a huge start the difference would be all rounding, and Stirling's formula is exact to 1/(12 start).
            huge = jnp.maximum(start, _HUGE)
            stirling = (huge + count - 0.5) * jnp.log1p(count / huge) + count * (jnp.log(huge) - 1)
            return jnp.where(start > _HUGE, stirling, gammaln(start + count) - gammaln(start)).sum()

        prior = self.concentration
        return log_rising(prior, statistics.transition_counts) - log_rising(prior.sum(-1), statistics.visits)

    @staticmethod
    def condense(statistics: Statistics, groups: int) -> tuple[Histogram, Histogram]:
        return Histogram.of(statistics.transition_counts, groups), Histogram.of(statistics.visits, groups)

    def condensed_log_evidence(self, summary: tuple[Histogram, Histogram]) -> Array:
        counts, visits = summary
        return counts.log_rising(self.concentration) - visits.log_rising(self.concentration.sum(-1))

    def of_group(self, group: Array, states: int) -> Self:
        own = block_of(self.concentration, group, states)
        return type(self)(own, may_be_small=self.may_be_small, may_be_sharp=self.may_be_sharp)

    def sample(self, key: Array, dtype: Any) -> Rows:
        dtype = float if self.may_be_sharp else dtype
        if self.is_flat and self.partition is None:  # the prior itself
            return Rows(variates.flat_gamma(key, self.concentration > 0, dtype))
        if self.partition is not None and (dtype != jnp.float32 or self.concentration.size > _FEW_CELLS):
            return Rows(variates.partitioned_gamma(key, self.partition, dtype))
        if self.lists is not None and dtype == jnp.float32:
            return Rows(sticks.draw_rows(key, self.lists))
        return Rows(variates.gamma(key, self.concentration, dtype, may_be_small=self.may_be_small, by_rows=True))

    def draw_noise(self, key: Array) -> Parameters:
        gammas = variates.row_gammas(key, self.concentration, lambda key: self.sample(key, jnp.float32).weights)
        return {"gammas": gammas}

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        """Gamma variates add, so Gamma(α + N) plus an independent Gamma(N' - N) is Gamma(α + N')."""
        gained = now.transition_counts - earlier.transition_counts
        return {"gammas": noise["gammas"] + variates.gamma(key, gained, jnp.float32, may_be_small=False)}

    def realise(self, noise: Parameters) -> Rows:
        return Rows(noise["gammas"])

    def mean(self) -> Array:
        return normalised(self.concentration)

    def doubt(self) -> Array:
        return 1 / (self.concentration.sum(-1) + 1)

    def at(self, pairs: tuple[Array, Array]) -> Self:
        return type(self)(self.concentration[pairs])

    def parameters(self) -> Parameters:
        return {"concentration": self.concentration}

    def check(self, spec: MDPSpec) -> None:
        totals = self.concentration.sum(-1)
        if bad := first_true_index(~((self.concentration >= 0).all(-1) & np.isfinite(totals))):
            raise ValueError(
                f"the concentration of {spec.describe(*bad[-2:])} is negative, NaN, infinite, "
                "or not zero outside the declared support"
            )
        if bad := first_true_index((totals == 0) & spec.playable):
            raise ValueError(f"the concentration of {spec.describe(*bad[-2:])} is zero for every next state")

    def relaid(self, old: Support, new: Support) -> Self:
        concentration = new.adopt(old, self.concentration)
        possible = concentration[new.mask]
        return type(self)(
            aligned_copy(concentration),
            may_be_small=bool((possible < 1).any()),
            is_flat=bool((possible == 1).all()),
            may_be_sharp=bool((possible > _FLOAT32_CONCENTRATION).any()),
            slots=sticks.slots_for(concentration),
        )

    @property
    def short_rows(self) -> int | None:
        is_cheaper = self.slots is not None and _SLOT_COST * self.slots < len(self.concentration)
        return self.slots if is_cheaper else None

    def even_weight(self) -> Array:
        return self.prior_total

    def with_short_rows[T](self, use: Callable[[TransitionBelief], T]) -> T:
        if not self.short_rows or self.lists is None:
            return use(self)
        as_lists = _AsLists(self.concentration, lists=self.lists)
        return lax.cond(self.lists.fits_in_slots, lambda: use(as_lists), lambda: use(self))


@pytree
class _AsLists(DirichletTransitions):
    """Gives the same draws, but leaves them as lists of successors."""

    def sample(self, key: Array, dtype: Any) -> Rows:
        assert self.lists is not None
        support, weights = sticks.draw_lists(key, self.lists)
        return Rows(weights, support)
