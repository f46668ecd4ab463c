"""The posterior in brief: its mean MDP, and how unsure it is about each pair."""

from dataclasses import replace
from typing import NamedTuple, Self

import jax
import jax.numpy as jnp
from numpyro.distributions import Distribution

from ...beliefs.base import Rows
from ...beliefs.dirichlet.observed import observed_edges
from ...inference.model import mdp_of
from ...planning.edges import EdgeWorld
from ...planning.world import World
from ...runtime.arrays import Array
from ...spec.means import mean_of
from .base import View


class MeanMDP(NamedTuple):
    world: World
    spread: Array  # [S, A]: the standard deviation of each mean reward
    skew: Array  # [S, A]: its skewness
    doubt: Array  # [S, A]: as `TransitionBelief.doubt`
    visits: Array  # [S, A]

    @classmethod
    def of(cls, view: View) -> Self:
        space, rewards = view.model.space, view.rewards.mean()
        rows, ones = view.transitions.mean(), jnp.ones(space.shape)
        mdp, doubt = mdp_of(space, Rows(rows), rewards), view.transitions.doubt() * ones
        world, variance = World.of(mdp, restarts=view.restarts), view.rewards.spread() ** 2 * ones
        if mdp.pays_on_transitions:
            paid = mean_of(rewards, mdp.reward_shape) if isinstance(rewards, Distribution) else rewards
            variance += doubt * (rows * jnp.where(rows > 0, paid - mdp.mean_rewards[..., None], 0) ** 2).sum(-1)
        if view.transitions.short_rows and view.model.latents is None and not view.restarts:
            even, counts = view.transitions.even_weight(), view.statistics.transition_counts
            total = even + view.statistics.visits
            scale, rest = jnp.where(total > 0, 1 / total, 0), (world.rewards, world.terminal, None)
            world = EdgeWorld(even[..., None], scale, None, *rest, observed_edges(counts))
        spread, skew = jnp.sqrt(variance) * space.playable, view.rewards.skew() * ones
        return cls(world, spread, skew, doubt * space.playable, view.statistics.visits)

    def pooled(self) -> Self:
        """From those given several draws of the sampled sites, along a first axis, by the law of total variance.

        Rows that differ among the draws count as the Dirichlet distribution with the same mean and total variance.
        """
        first = jax.tree.map(lambda table: table[0], self)
        if len(self.spread) == 1:
            return first
        rows, rewards = self.world.weights, jnp.where(self.world.rewards > -jnp.inf, self.world.rewards, 0)
        mean = rows.mean(0)
        unsure = rows.var(0).sum(-1) + (self.doubt * (rows * (1 - rows)).sum(-1)).mean(0)
        doubt = unsure / jnp.maximum((mean * (1 - mean)).sum(-1), 1e-12)
        world = replace(first.world, weights=mean, rewards=self.world.rewards.mean(0)).as_float64()
        spread = jnp.sqrt((self.spread**2).mean(0) + rewards.var(0))
        third = (self.skew * self.spread**3 + (rewards - rewards.mean(0)) ** 3).mean(0)
        return type(self)(world, spread, jnp.where(spread > 0, third / spread**3, 0), doubt, first.visits)
