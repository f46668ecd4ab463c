"""Certain beliefs: a part of the MDP that is known, or that follows from the sites that a sampler handles."""

import functools
import math
import warnings
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, pytree, static
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec
from ..spec.means import mean_of
from ..spec.rewards import entries, relaid
from ..spec.statistics import Statistics
from ..spec.support import Support
from .base import (
    Belief,
    Parameters,
    RewardBelief,
    RewardDraw,
    RewardFamily,
    Rows,
    TransitionBelief,
    normalised,
    times_log,
)
from .general import GENERAL


class _Certain(Belief):
    is_certain = True

    def update(self, statistics: Statistics) -> Self:
        return self

    def spread(self) -> Array:
        return 0.0

    def draw_noise(self, key: Array, dtype: Any = float) -> Parameters:
        return {}

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        return {}


@pytree
class FixedTransitions(_Certain, TransitionBelief):
    rows: Array

    def log_evidence(self, statistics: Statistics) -> Array:
        """Rows are renormalised here, because 10⁹ transitions would magnify any rounding in their sums."""
        steps = times_log(statistics.transition_counts, self.rows).sum(-1)
        return (steps - times_log(statistics.visits, self.rows.sum(-1))).sum()

    def sample(self, key: Array, dtype: Any) -> Rows:
        return Rows(self.rows)

    def realise(self, noise: Parameters) -> Rows:
        return Rows(self.rows)

    def mean(self) -> Array:
        return normalised(self.rows)

    def at(self, pairs: tuple[Array, Array]) -> Self:
        return type(self)(self.rows[pairs])

    def parameters(self) -> Parameters:
        return {"rows": self.rows}

    def check(self, spec: MDPSpec) -> None:
        MDP.assemble(spec, self.rows, None).check_rows(self.rows)

    def relaid(self, old: Support, new: Support) -> Self:
        return type(self)(new.adopt(old, self.rows))


@pytree
class FixedRewards(_Certain, RewardBelief):
    """Rewards given as an array. They count as known however they were computed, so what is paid is no evidence."""

    table: Array  # [S, A], or [S, A, K] for rewards on transitions

    def log_evidence(self, statistics: Statistics) -> Array:
        return 0.0

    def realise(self, noise: Parameters) -> RewardDraw:
        return RewardDraw(self.table, {})

    def mean(self) -> Array:
        return self.table

    def parameters(self) -> Parameters:
        return {"table": self.table}

    def check(self, spec: MDPSpec) -> None:
        MDP.assemble(spec, spec.support.mask, self.table).check_rewards()

    def relaid(self, old: Support, new: Support) -> Self:
        return type(self)(new.adopt(old, self.table)) if self.table.ndim == 3 else self


@pytree
class FixedDistribution(_Certain, RewardBelief):
    """Random rewards whose distribution is certain."""

    distribution: Distribution
    family: RewardFamily = static()
    shape: tuple[int, ...] = static()
    support: Support | None = None  # the layout, if the rewards are on transitions

    def log_evidence(self, statistics: Statistics) -> Array:
        if self.support:
            return GENERAL.log_likelihood(self.distribution, statistics, self.support)
        return self.family.log_likelihood(self.distribution, statistics).sum()

    def of_group(self, group: Array, states: int) -> Self:
        """It can be drawn from, and no longer weighs data."""
        shape = (states, *self.shape[1:])
        index = group * math.prod(shape) + np.arange(math.prod(shape)).reshape(shape)
        return type(self)(entries(self.distribution, self.shape, index), self.family, shape)

    def relaid(self, old: Support, new: Support) -> Self:
        if self.support is None:
            return self
        moved = relaid(self.distribution, functools.partial(new.adopt, old))
        return replace(self, distribution=moved, shape=new.shape, support=new)

    def realise(self, noise: Parameters) -> RewardDraw:
        return RewardDraw(self.distribution, {})

    def mean(self) -> Distribution:
        return self.distribution

    def parameters(self) -> Parameters:
        return probed(self.distribution, self.shape)

    def check(self, spec: MDPSpec) -> None:
        MDP.assemble(spec, spec.support.mask, self.distribution).check_rewards()


def probed(rewards: Distribution, shape: tuple[int, ...]) -> Parameters:
    """Numbers that tell distributions apart, whatever their classes: the means, and the density at a few values."""
    values = np.array([0, 1, 2] if rewards.is_discrete else [-1.3, 0.3, 0.8, 2.9]).reshape(-1, *[1] * len(shape))
    with warnings.catch_warnings(action="ignore"):  # some of them lie outside the support
        return {"mean": mean_of(rewards, shape), "density": rewards.log_prob(values)}
