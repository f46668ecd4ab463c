"""A prior for groups that learns how alike they are."""

import functools
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist

from ..runtime.checks import whole_number
from ..spec.mdp import MDP
from ..spec.support import Support, require_room_for_rows
from .conjugate import row_weights

_AGREEMENT = 50.0, 2.0  # the median and the log-scale of an agreement: 95% lie between 1 and 2,500 steps
_SPREAD = 0.3, 1.25  # the same for the spread, in units of `reward_scale`: between 0.03 and 3.5


def pooled(
    states: int,
    actions: int,
    groups: int | Iterable[Hashable],
    concentration: Any = 1.0,
    rewards: Any = "normal",
    *,
    reward_mean: Any = 0.0,
    reward_scale: Any = 1.0,
    noise: Any = 1.0,
    support: Any = None,
    **known: Any,
) -> Callable[[], MDP]:
    """Each group's rows and mean rewards scatter around shared ones, by amounts that are learnt.

    The shared ones have the prior of `cp.priors.dirichlet`, whose arguments these are. A group's row is
    Dirichlet(`agreement` times the shared row), so the other groups count as that many of its own steps. Its mean
    reward is normal around the shared one, with a standard deviation of `spread` times `reward_scale`. Under
    `"bernoulli"` it is Beta, with a `reward_agreement`. Under `"normal-gamma"`, all groups have the same noise.

    Args:
        groups: how many there are, or their names.
    """
    names = None if isinstance(groups, str) or not isinstance(groups, Iterable) else tuple(groups)
    count = whole_number("groups", groups if names is None else len(names))
    weights, layout = row_weights(states, actions, concentration, rewards, support, known)
    require_room_for_rows((count, *layout.shape))
    scales = reward_mean, reward_scale, noise
    return functools.partial(pooled_prior, count, weights, layout, rewards, scales, known | {"group_names": names})


def pooled_prior(groups: int, weights: Any, support: Support, rewards: Any, scales: tuple[Any, ...], known: Any) -> MDP:
    pairs = groups, *support.shape[:2]
    if support.mask.sum(-1).max() > 1:
        shared = numpyro.sample("shared_transitions", dist.Dirichlet(weights * support.mask))
        agreement = _log_normal("agreement", *_AGREEMENT)
        rows = numpyro.sample("transitions", dist.Dirichlet(agreement * shared).expand(pairs))
    else:  # each step can lead to only one state
        rows = np.broadcast_to(1.0 * support.mask, (groups, *support.shape))
    return MDP(
        rows, _learnt(rewards, pairs, *scales) if isinstance(rewards, str) else rewards, support=support, **known
    )


def _learnt(family: str, pairs: tuple[int, ...], mean: Any, scale: Any, noise: Any) -> dist.Distribution:
    if family == "bernoulli":
        shared = numpyro.sample("shared_reward", dist.Beta(1.0, 1.0).expand(pairs[1:]))
        agreement = _log_normal("reward_agreement", *_AGREEMENT)
        own = dist.Beta(agreement * shared, agreement * (1 - shared))
        return dist.Bernoulli(numpyro.sample("mean_reward", own.expand(pairs)))
    if family == "normal-gamma":
        noise = noise * jnp.sqrt(1 / numpyro.sample("reward_precision", dist.Gamma(1.0, 1.0).expand(pairs[1:])))
    shared = numpyro.sample("shared_reward", dist.Normal(mean, scale).expand(pairs[1:]))
    own = dist.Normal(shared, _log_normal("spread", *_SPREAD) * scale)
    return dist.Normal(numpyro.sample("mean_reward", own.expand(pairs)), noise)


def _log_normal(name: str, median: float, scale: float) -> Any:
    return numpyro.sample(name, dist.LogNormal(np.log(median), scale))
