"""Beliefs that learn from the pairs that were tried what the others are like (empirical Bayes).

One rule fits every scale, for each action apart. The pairs that have tried the action vote, and the starting guess has
one vote too, as in Laplace's rule of succession. A pair's visits give it no more say, so that a beaten track cannot
make the team sure about the rest. On how much steps vary, a pair with N visits has 1 - 1/N of a vote.

How far a mean reward may lie from its action's is never fitted. Where all else pays nothing, one pair may still hold a
treasure, and a team that stopped believing so would stop exploring.
"""

from dataclasses import replace
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from ..runtime.arrays import Array, pytree, static
from ..runtime.streams import key_from
from ..spec.statistics import Moments, Statistics
from . import variates
from .base import Parameters, Rows
from .dirichlet import DirichletTransitions
from .normal import NormalRewards

_OWED = 2.5  # visits, for each unit of the root of the mean visits


@pytree
class FittedTransitions(DirichletTransitions):
    """It starts with rows that are even over their K possible next states, with a total concentration of 1.

    With a total of c, two steps of a pair differ with the probability (1 - 1/K) c / (1 + c). So c is the odds of
    differing, once the 1/K is allowed for.
    """

    parts: tuple[Array, Array] | None = None  # after `update`: the fitted prior's concentration, and the counts

    def fitted(self, statistics: Statistics) -> DirichletTransitions:
        visits, counts = statistics.visits, statistics.transition_counts
        by_chance = self.concentration.max(-1)
        votes = jnp.where(by_chance < 1, _votes(visits), 0)
        impurity = 1 - (counts.astype(float) ** 2).sum(-1) / jnp.maximum(visits, 1) ** 2
        differing = jnp.where(votes > 0, impurity / (1 - by_chance), 0).sum(0)
        odds = (1 + differing) / (1 + jnp.maximum(votes.sum(0) - differing, 0))
        return DirichletTransitions(self.concentration * odds[:, None], may_be_sharp=False, slots=self.slots)

    def update(self, statistics: Statistics) -> Self:
        prior = self.fitted(statistics)
        return type(self)(**vars(prior.update(statistics)), parts=(prior.concentration, statistics.transition_counts))

    def parameters(self) -> Parameters:
        return super().parameters() | {"fitted": np.ones(())}

    # The prior's share of a draw changes with the fit, so the seed strategy keeps the key behind it.

    def draw_noise(self, key: Array) -> Parameters:
        assert self.parts is not None
        prior_key, counts_key = jax.random.split(key)
        gammas = variates.gamma(counts_key, self.parts[1], jnp.float32, may_be_small=False)
        return {"gammas": gammas, "key": jax.random.key_data(prior_key)}

    def move_noise(self, noise: Parameters, key: Array, earlier: Statistics, now: Statistics) -> Parameters:
        return noise | super().move_noise(noise, key, earlier, now)

    def realise(self, noise: Parameters) -> Rows:
        assert self.parts is not None
        prior = DirichletTransitions(self.parts[0], may_be_sharp=False)
        return Rows(noise["gammas"] + prior.draw_noise(key_from(noise["key"]))["gammas"])


@pytree
class FittedRewards(NormalRewards):
    """Normal-Gamma rewards. The starting guess is centred on `loc`, and its width is `noise`."""

    loudest: Array = 0.0  # the largest standard deviation of a pair's rewards, as far as it is known
    is_scale_free: bool = static(default=False)  # the centre and the width come from the data as well

    def fitted(self, statistics: Any) -> NormalRewards:
        """A pair has no vote on its own centre, where bad luck would count twice. A noisy mean has less of a vote."""
        seen = statistics.rewards
        top, width = _top_and_width(seen) if self.is_scale_free else (self.loc, self.noise)
        scatter = (seen.sum_sq_dev / jnp.maximum(seen.count, 1)).sum(0)
        variance = (jnp.maximum(width, self.loudest) ** 2 + scatter) / (1 + _votes(seen.count).sum(0))
        votes = seen.count / (seen.count + variance / width**2)
        pulls, ones = votes * (seen.mean - top), jnp.ones_like(self.loc)
        centre = top + (pulls.sum(0) - pulls) / (1 + votes.sum(0) - votes)
        return NormalRewards(centre, ones / width**2, jnp.sqrt(variance) * ones, self.shape, self.rate)

    def update(self, statistics: Any) -> Any:
        """No mean is surer than the noise of all rewards allows, or an action that rarely pays could be dropped."""
        prior, seen = self.fitted(statistics), statistics.rewards
        after: Any = prior.update(statistics)
        pooled = seen.sum_sq_dev.sum() / (1 + jnp.maximum(seen.count - 1, 0).sum())
        surest = jnp.where(pooled > 0, prior.precision + seen.count / pooled, jnp.inf)
        if self.is_scale_free:
            neglect = _neglect(seen.count)
            surest = jnp.where(neglect > 1, jnp.minimum(surest, prior.precision / neglect**2), surest)
        return replace(after, precision=jnp.minimum(after.precision, surest * after.rate / after.shape))

    def log_evidence(self, statistics: Statistics) -> Array:
        """Under the starting guess, if there is one: scales that were fitted to these data would flatter them."""
        return (
            self.fitted(statistics).log_evidence(statistics) if self.is_scale_free else super().log_evidence(statistics)
        )

    def parameters(self) -> Parameters:
        return super().parameters() | {"scale_free" if self.is_scale_free else "fitted": self.loudest + self.noise}


def _votes(visits: Array) -> Array:
    return 1 - 1 / jnp.maximum(visits, 1)


def _neglect(visits: Array) -> Array:
    """In the states that were reached: how many times too few visits a pair has had, for a team that has so many.

    With no known range, a pair that has paid little may rarely pay a fortune, and only visits that keep growing can
    rule that out (Hadiji and Stoltz 2023). What it is owed falls with the votes, as pairs that hid nothing add up.
    """
    mean_visits = visits.sum() / jnp.maximum((visits > 0).sum(), 1)
    owed = _OWED * jnp.sqrt(mean_visits) / (1 + _votes(visits).sum(0))
    return jnp.where(visits.any(-1, keepdims=True), owed / (visits + 1), 0)


def _top_and_width(seen: Moments) -> tuple[Array, Array]:
    """The highest mean reward; and the larger of half the range of the means and twice the spread of rewards."""
    tried, total = seen.count > 0, jnp.maximum(seen.count.sum(), 1e-300)
    centre = (seen.count * seen.mean).sum() / total
    means = jnp.where(tried, seen.mean, centre)
    variance = (seen.sum_sq_dev + seen.count * (means - centre) ** 2).sum() / total
    width = jnp.maximum(jnp.ptp(means) / 2, 2 * jnp.sqrt(variance))
    # While all rewards are equal, up to rounding, only their size can give a scale.
    return means.max(), jnp.where(width > 1e-12 * abs(centre), width, jnp.where(centre == 0, 1, abs(centre)))
