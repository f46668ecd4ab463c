"""Seed sampling, after Dimakopoulou and Van Roy (2018): keep your draw, and move it with the team's data.

Gamma variates add, so a row Gamma(α + N) becomes Gamma(α + N') by gaining an independent Gamma(N' - N). A Gaussian
mean keeps as much of its standard score as the old data have of the new precision. Either way the moved draw is an
exact sample of the new posterior, and as close to the old one as the data allow.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp

from ...core.mdp import MDP
from ...core.runtime import Array
from ...inference import variates
from ...inference.beliefs import BernoulliRewards, DirichletRows, NormalRewards
from ...inference.prior import Prior
from ...planning.world import World
from .base import Strategy, View


class _Memory(NamedTuple):
    rows: Array | None  # gamma variates
    rewards: Any  # the variates behind the rewards
    belief: Any  # about the rewards, when those were last moved


@dataclass(frozen=True)
class Seed(Strategy):
    """Draws last an episode, and the team replans within it whenever a pooled count has grown by `growth`.

    `growth=1` replans after every step. In the continuing protocol a draw lasts until the time has doubled.
    """

    name = "seed"
    growth: float = 2.0  # type: ignore[misc]

    def __post_init__(self) -> None:
        if not 1 <= self.growth < float("inf"):
            raise ValueError(f"growth must be at least 1, not {self.growth}")

    def prepared(self, prior: Prior) -> Self:
        if sites := prior.routing.taking("nuts"):
            raise ValueError(
                f"the seed strategy needs a conjugate prior, and {', '.join(sites)} would go to NUTS. Chains follow "
                "new data by resampling, which swaps an agent's draw for another's, and moving each chain alone "
                "would leave the draws inexact. Use 'thompson'"
            )
        return self

    def remember(self, view: View, key: Array) -> _Memory:
        rows, rewards = view.posterior.beliefs(view.position)
        rows_key, rewards_key = jax.random.split(key)
        kept = view.memory or _Memory(None, None, None)
        if not isinstance(rows, DirichletRows):
            gammas = None
        elif view.memory is None or view.earlier is None:
            gammas = _fresh_gammas(rows_key, rows.concentration, rows.draw, jnp.float32)
        else:
            news = view.experience.tallies - view.earlier.tallies
            gammas = kept.rows + variates.gamma(rows_key, news, jnp.float32, may_be_small=False)
        if isinstance(rewards, NormalRewards):
            return _Memory(gammas, _normal_variates(rewards_key, rewards, kept), rewards)
        if isinstance(rewards, BernoulliRewards):
            return _Memory(gammas, _beta_variates(rewards_key, rewards, kept), rewards)
        return _Memory(gammas, None, None)

    def world(self, view: View, key: Array) -> World:
        rows, rewards = view.posterior.beliefs(view.position)
        kept = view.memory
        payoffs, _ = rewards.draw(key) if kept.rewards is None else rewards.realise(kept.rewards)
        weights = rows.draw(key, jnp.float32) if kept.rows is None else kept.rows
        return view.world_of(MDP.assemble(view.posterior.model.space, weights, payoffs))


def _fresh_gammas(key: Array, shapes: Array, draw: Any, dtype: Any) -> Array:
    """A Dirichlet draw times its independent total, which is floored far below any gain that data can bring."""
    row_key, total_key = jax.random.split(key)
    row = draw(row_key, dtype)
    total = jnp.maximum(variates.gamma(total_key, shapes.sum(-1, keepdims=True), dtype), 1e-12)
    return jnp.where(shapes > 0, jnp.maximum(row / row.sum(-1, keepdims=True) * total, 1e-30), 0)


def _normal_variates(key: Array, now: NormalRewards, kept: _Memory) -> tuple[Array, Array | None]:
    if kept.belief is None:
        return now.seed(key)
    (score, gamma), (score_key, gamma_key) = kept.rewards, jax.random.split(key)
    share = kept.belief.strength / now.strength
    score = jnp.sqrt(share) * score + jnp.sqrt(jnp.maximum(1 - share, 0)) * jax.random.normal(score_key, score.shape)
    return score, None if gamma is None else gamma + variates.gamma(gamma_key, now.shape - kept.belief.shape, float)


def _beta_variates(key: Array, now: BernoulliRewards, kept: _Memory) -> Array:
    if kept.belief is None:
        return _fresh_gammas(key, now.sides, lambda key, _: now.seed(key), float)
    return kept.rewards + variates.gamma(key, jnp.maximum(now.sides - kept.belief.sides, 0), float)
