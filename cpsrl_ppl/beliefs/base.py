"""The contracts for beliefs and for families of rewards.

A *belief* is a distribution over one part of an MDP, its transitions or its rewards, that can be updated and drawn
from exactly. If the prior has sites that a sampler must handle, a belief is conditional on their values.
Beliefs are pytrees, and their methods run in compiled code unless they say otherwise.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution

from ..ppl.dependencies import Dependencies
from ..runtime.arrays import Array, array_module, block_of
from ..runtime.checks import first_true_index
from ..spec.domain import RewardDomain
from ..spec.mdp_spec import MDPSpec
from ..spec.statistics import Statistics
from ..spec.support import Support

type Parameters = dict[str, Array]


class Belief:
    """What beliefs about transitions and beliefs about rewards have in common."""

    is_certain: ClassVar[bool] = False  # every draw is the same

    def update(self, statistics: Statistics) -> Self:
        """The posterior, taking this belief as the prior."""
        raise NotImplementedError

    def fitted(self, statistics: Statistics) -> "Belief":
        """The prior that `update` starts from. It is this belief, unless its scales are fitted to the data."""
        return self

    def log_evidence(self, statistics: Statistics) -> Array:
        """The log probability of the data under this belief, up to a term that no parameter affects."""
        raise NotImplementedError

    def parameters(self) -> Parameters:
        """The numbers that define it. Files identify a prior by them, so released names never change."""
        raise NotImplementedError

    def check(self, spec: MDPSpec) -> None:
        """On the host, refuse invalid parameters. Its arrays may have a first axis, for several draws of the sites."""

    def of_group(self, group: Array, states: int) -> Self:
        """The belief about one of the stacked groups, which have so many `states` each."""
        return jax.tree.map(lambda table: block_of(table, group, states), self)

    def posterior_of_group(self, statistics: Statistics, group: Array, states: int) -> "Belief":
        """`update` and then `of_group`, at the cost of one group."""
        return self.of_group(group, states).update(statistics.of_group(group, states))

    @staticmethod
    def condense(statistics: Statistics, groups: int) -> Any:
        """On the host, a short summary of the data of groups that all have this belief, or None if it has none."""
        return None

    def condensed_log_evidence(self, summary: Any) -> Array:
        """The sum of those groups' `log_evidence`."""
        raise NotImplementedError

    def relaid(self, old: Support, new: Support) -> Self:
        """On the host, the same belief with its `[S, A, K]` arrays moved from the slots of `old` to those of `new`."""
        return self

    # The seed strategy keeps the *noise* behind a draw: the variates of which the draw is a function.

    def draw_noise(self, key: Array) -> Parameters:
        """Fresh noise, which `realise` turns into a draw from this belief."""
        raise NotImplementedError

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        """Turn noise for `self.update(earlier)` into noise for `self.update(now)`, changing it as little as can be."""
        raise NotImplementedError


class Rows(NamedTuple):
    """Drawn transitions."""

    weights: Array  # [S, A, K], not normalised
    support: Support | None = None  # if it is not the prior's
    site: Array | None = None  # the value of the site behind them, if that is not simply the rows


class TransitionBelief(Belief):
    def sample(self, key: Array, dtype: Any) -> Rows:
        """With `dtype` float32, a belief may use that precision where it is far finer than its own uncertainty."""
        raise NotImplementedError

    def realise(self, noise: Parameters) -> Rows:
        raise NotImplementedError

    def mean(self) -> Array:
        """The expected rows. Those of pairs that cannot be played may be all zero."""
        raise NotImplementedError

    def doubt(self) -> Array:
        """For each pair, the variance of a row's expectation of any values, over their variance under the mean row."""
        return 0.0

    def at(self, pairs: tuple[Array, Array]) -> "TransitionBelief":
        """The belief about just these rows."""
        raise NotImplementedError

    @property
    def short_rows(self) -> int | None:
        """The length of the rows that `with_short_rows` gives, if they are shorter than the prior's."""
        return None

    def even_weight(self) -> Array:
        """With `short_rows`: the weight `[S, A]`, beside the counts, that each mean row spreads over all states."""
        raise NotImplementedError

    def with_short_rows[T](self, use: Callable[["TransitionBelief"], T]) -> T:
        """Call `use` on an equal belief that draws short lists of successors if it can, and else on this one."""
        return use(self)


class RewardDraw(NamedTuple):
    rewards: Array | Distribution  # as `MDP` holds them
    sites: Parameters  # the values of the exact sites behind them, by role


class RewardBelief(Belief):
    signed: ClassVar[tuple[str, ...]] = ()  # the `parameters` that need not be positive
    mean_range: ClassVar[tuple[float, float] | None] = None  # if every mean reward lies in one

    def sample(self, key: Array, dtype: Any = float) -> RewardDraw:
        """`dtype` is as for transitions."""
        return self.realise(self.draw_noise(key, dtype))

    def draw_noise(self, key: Array, dtype: Any = float) -> Parameters:
        raise NotImplementedError

    def realise(self, noise: Parameters) -> RewardDraw:
        raise NotImplementedError

    def mean(self) -> Array | Distribution:
        """Rewards, as `MDP` holds them, whose means are the expected ones."""
        raise NotImplementedError

    def spread(self) -> Array:
        """The standard deviation of each pair's mean reward; where its tails are too heavy for one, their scale."""
        raise NotImplementedError

    def skew(self) -> Array:
        """The skewness of each pair's mean reward, roughly."""
        return 0.0

    def check(self, spec: MDPSpec) -> None:
        """On the host, refuse invalid parameters."""
        for name, value in self.parameters().items():
            if bad := first_true_index(~(np.isfinite(value) & ((value > 0) | (name in self.signed)))):
                raise ValueError(
                    f"the prior on the rewards of {spec.describe(*bad[-2:])} has a parameter that is NaN, "
                    "infinite, or not positive where it must be"
                )


@dataclass(frozen=True)
class RewardFamily:
    """How rewards with some class of NumPyro distribution are learnt.

    A family that has a conjugate prior also sets `conjugate`, and defines `belief`.
    """

    name: ClassVar[str]
    distributions: ClassVar[tuple[type[Distribution], ...]] = ()
    statistics: ClassVar[tuple[str, ...]] = ("rewards",)  # the fields of `Statistics` that it learns from
    domain: ClassVar[RewardDomain | None] = None  # by default, the distribution's support
    conjugate: ClassVar[tuple[str, type[Distribution]] | None] = None  # a parameter, and its conjugate prior's class

    def log_likelihood(self, rewards: Any, statistics: Any) -> Array:
        """The log likelihood of each pair's data under the distribution `rewards`, up to a constant."""
        raise NotImplementedError

    def log_constant(self, rewards: np.ndarray | None) -> float:
        """On the host, the term that `log_likelihood` leaves out, from the raw rewards if those were kept."""
        return 0.0

    def exact_sites(self, graph: Dependencies) -> dict[str, str]:
        """The sites that can be integrated out, by *role*: what a site is to the rewards, such as "loc" or "rate"."""
        if self.conjugate is None:
            return {}
        parameter, prior = self.conjugate
        site = graph.bare_site(("rewards", parameter), prior)
        return {parameter: site} if site else {}

    def belief(self, sites: dict[str, Parameters], rewards: Parameters) -> RewardBelief:
        """The prior belief. `sites` holds the parameters `[S, A]` of each exact site's distribution, by role.

        `rewards` holds the reward distribution's other parameters, computed with every exact site set to 1.
        """
        raise NotImplementedError


def normalised(weights: Array) -> Array:
    """Rows that sum to 1, or else are all zero."""
    total = weights.sum(-1, keepdims=True)
    return weights / array_module(weights).where(total > 0, total, 1)


def log_gamma_normaliser(shape: Array, rate: Array) -> Array:
    """The log of the integral of x^(shape - 1) exp(-rate x)."""
    return gammaln(shape) - shape * jnp.log(rate)


def times_log(count: Array, probability: Array) -> Array:
    """count * log(probability), with a finite value and gradient where both are zero."""
    return count * jnp.log(jnp.where(count > 0, probability, 1))
