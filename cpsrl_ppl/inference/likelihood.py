"""The log likelihood of experience for each pair `[S, A]`, from sufficient statistics wherever they exist."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpyro.distributions as dist
from jax import lax
from jax.scipy.special import gammaln
from numpyro.distributions import Distribution

from ..core.experience import Experience, Moments, Observations
from ..core.rewards import log_prob_at
from ..core.runtime import Array

OBSERVATION_BLOCK = 512  # kept observations are stored in multiples of this


def times_log(count: Array, probability: Array) -> Array:
    """count * log(probability), with a finite value and gradient where both are zero."""
    return count * jnp.log(jnp.where(count > 0, probability, 1))


def of_rows(rows: Array, experience: Experience) -> Array:
    """Rows are renormalised here, because 10⁹ transitions would magnify any rounding in their sums."""
    return times_log(experience.tallies, rows).sum(-1) - times_log(experience.visits, rows.sum(-1))


def _gaussian(loc: Array, scale: Array, seen: Moments) -> Array:
    scale = jnp.where(seen.count > 0, scale, 1)
    squares = seen.deviation + seen.count * (seen.mean - loc) ** 2
    return -squares / (2 * scale**2) - seen.count * jnp.log(jnp.sqrt(2 * jnp.pi) * scale)


def successes_and_failures(seen: Moments) -> tuple[Array, Array]:
    mean = jnp.clip(seen.mean, 0, 1)
    return seen.count * mean, seen.count * (1 - mean)


def _bernoulli(d: Any, experience: Any) -> Array:
    wins, losses = successes_and_failures(experience.rewards)
    if isinstance(d, dist.BernoulliLogits):
        return wins * jax.nn.log_sigmoid(d.logits) + losses * jax.nn.log_sigmoid(-d.logits)
    return times_log(wins, d.probs) + times_log(losses, 1 - d.probs)


def _normal(d: Any, experience: Any) -> Array:
    return _gaussian(d.loc, d.scale, experience.rewards)


def _log_normal(d: Any, experience: Any) -> Array:
    logs = experience.log_rewards
    return _gaussian(d.loc, d.scale, logs) - logs.count * logs.mean


def _poisson(d: Any, experience: Any) -> Array:
    """Without the term in log(reward!), which no parameter affects."""
    seen = experience.rewards
    return times_log(seen.count * seen.mean, d.rate) - seen.count * d.rate


def _gamma(d: Any, experience: Any) -> Array:
    seen, logs = experience.rewards, experience.log_rewards
    shape, rate = (jnp.where(seen.count > 0, x, 1.0) for x in (d.concentration, d.rate))
    return seen.count * (shape * jnp.log(rate) - gammaln(shape) + (shape - 1) * logs.mean - rate * seen.mean)


class Family(NamedTuple):
    """How a kind of reward distribution learns: from which fields of `Experience`, and from which values."""

    statistics: tuple[str, ...]
    log_likelihood: Callable[[Any, Any], Array] | None
    admits: Callable[[Array], Array] = lambda reward: reward == reward
    domain: str = "any number"


_UNIT = Family(("rewards",), _bernoulli, lambda r: (r >= 0) & (r <= 1), "values from 0 to 1")
_FAMILIES = {
    dist.Normal: Family(("rewards",), _normal),
    dist.BernoulliProbs: _UNIT,
    dist.BernoulliLogits: _UNIT,
    dist.Poisson: Family(("rewards",), _poisson, lambda r: r >= 0, "values of 0 or more"),
    dist.LogNormal: Family(("rewards", "log_rewards"), _log_normal, lambda r: r > 0, "positive values"),
    dist.Gamma: Family(("rewards", "log_rewards"), _gamma, lambda r: r > 0, "positive values"),
}
KNOWN = Family(("rewards",), None)


def family_of(kind: type) -> Family:
    return _FAMILIES.get(kind, Family(("rewards", "observations"), None))


def of_rewards(rewards: Distribution, experience: Experience) -> Array:
    """The total over all pairs."""
    if by_statistics := family_of(type(rewards)).log_likelihood:
        return by_statistics(rewards, experience).sum()
    assert experience.observations is not None
    return _of_observations(rewards, experience.space.shape, experience.observations)


def _of_observations(rewards: Distribution, shape: tuple[int, int], kept: Observations) -> Array:
    """Visits only the blocks in use. JAX cannot reverse such a loop, so it gathers the gradient as it goes."""
    leaves, structure = jax.tree.flatten(rewards)
    leaves = [jnp.asarray(leaf) for leaf in leaves]
    free = [i for i, leaf in enumerate(leaves) if jnp.issubdtype(leaf.dtype, jnp.floating)]
    frozen = lax.stop_gradient(leaves)

    def block_total(parameters: dict[int, Array], block: Array) -> Array:
        index = block * OBSERVATION_BLOCK + jnp.arange(OBSERVATION_BLOCK)
        used = jnp.minimum(index, kept.size - 1)
        current = jax.tree.unflatten(structure, [parameters.get(i, leaf) for i, leaf in enumerate(frozen)])
        return jnp.where(index == used, log_prob_at(current, shape, kept.pairs[used], kept.values[used]), 0).sum()

    def add_block(block: Array, total: Any) -> Any:
        return jax.tree.map(jnp.add, total, jax.value_and_grad(block_total)(point, block))

    point = {i: frozen[i] for i in free}
    blocks = (kept.size + OBSERVATION_BLOCK - 1) // OBSERVATION_BLOCK
    value, gradient = lax.fori_loop(0, blocks, add_block, (0.0, jax.tree.map(jnp.zeros_like, point)))
    return value + sum((gradient[i] * (leaves[i] - frozen[i])).sum() for i in free)
