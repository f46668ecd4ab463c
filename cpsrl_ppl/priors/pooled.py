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
    if isinstance(groups, set | frozenset):
        raise TypeError("groups must be a number or a list of names, and not a set, which has no order")
    names = None if isinstance(groups, str) or not isinstance(groups, Iterable) else tuple(groups)
    count = whole_number("groups", groups if names is None else len(names))
    weights, layout = row_weights(states, actions, concentration, rewards, support, known)
    require_room_for_rows((count, *layout.shape))
    scales = {
        "mean": reward_mean,
        "scale": reward_scale,
        "noise": noise,
        "shape": 1.0,
        "successes": 1.0,
        "failures": 1.0,
    }
    return functools.partial(pooled_prior, count, weights, layout, rewards, scales, known | {"group_names": names})


def pooled_prior(groups: int, weights: Any, support: Support, rewards: Any, scales: dict[str, Any], known: Any) -> MDP:
    pairs = groups, *support.shape[:2]
    if support.mask.sum(-1).max() > 1:
        shared = numpyro.sample("shared_transitions", dist.Dirichlet(weights * support.mask))
        agreement = _log_normal("agreement", *_AGREEMENT)
        rows = numpyro.sample("transitions", dist.Dirichlet(agreement * shared).expand(pairs))
    else:  # each step can lead to only one state
        rows = np.broadcast_to(1.0 * support.mask, (groups, *support.shape))
    return MDP(rows, _learnt(rewards, pairs, scales) if isinstance(rewards, str) else rewards, support=support, **known)


def _learnt(family: str, pairs: tuple[int, ...], scales: dict[str, Any]) -> dist.Distribution:
    if family == "bernoulli":
        shared = numpyro.sample("shared_reward", dist.Beta(scales["successes"], scales["failures"]).expand(pairs[1:]))
        # Rare rewards come with a heavier prior, as it takes more steps to tell their rates apart.
        heaviness = np.mean(scales["successes"] + scales["failures"]) / 2
        agreement = _log_normal("reward_agreement", heaviness * _AGREEMENT[0], _AGREEMENT[1])
        own = dist.Beta(agreement * shared, agreement * (1 - shared))
        return dist.Bernoulli(numpyro.sample("mean_reward", own.expand(pairs)))
    mean, scale, noise, shape = (scales[name] for name in ("mean", "scale", "noise", "shape"))
    if family == "normal-gamma":
        noise = noise * jnp.sqrt(1 / numpyro.sample("reward_precision", dist.Gamma(shape, shape).expand(pairs[1:])))
    shared = numpyro.sample("shared_reward", dist.Normal(mean, scale).expand(pairs[1:]))
    own = dist.Normal(shared, _log_normal("spread", *_SPREAD) * scale)
    return dist.Normal(numpyro.sample("mean_reward", own.expand(pairs)), noise)


def _log_normal(name: str, median: float, scale: float) -> Any:
    return numpyro.sample(name, dist.LogNormal(np.log(median), scale))
