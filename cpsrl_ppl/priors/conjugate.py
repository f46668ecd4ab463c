"""Conjugate priors with settings that the user chooses."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import numpyro
import numpyro.distributions as dist

from ..runtime.arrays import with_float64
from ..runtime.checks import whole_number
from ..runtime.streams import Stream
from ..spec.mdp import MDP
from ..spec.means import mean_of
from ..spec.support import Support, require_room_for_rows
from .fitted import Fitted

LEARNT_REWARDS = ("normal", "normal-gamma", "bernoulli")
_DRAWS = 1024  # of rewards whose variance has no formula


def dirichlet(
    states: int,
    actions: int,
    concentration: Any = 1.0,
    rewards: Any = "normal",
    *,
    reward_mean: Any = 0.0,
    reward_scale: Any = 1.0,
    noise: Any = 1.0,
    support: Any = None,
    **known: Any,
) -> Callable[[], MDP]:
    """Independent Dirichlet rows.

    Args:
        concentration: a number, or an array that broadcasts to the rows.
        rewards: known rewards, as `cp.MDP` takes them, or how to learn them for each pair:
            `"normal"`: the mean is N(reward_mean, reward_scale²), and `noise` is known.
            `"normal-gamma"`: the same with both variances divided by a Gamma(1, 1) precision, so the noise is learnt.
            `"bernoulli"`: the mean is uniform between 0 and 1.
        support: the possible transitions, as `cp.MDP` takes them.
        known: `initial`, `allowed`, `terminal`, `state_names` and `action_names`, passed to `cp.MDP`.
    """
    weights, layout = row_weights(states, actions, concentration, rewards, support, known)
    return functools.partial(dirichlet_prior, weights, layout, rewards, (reward_mean, reward_scale, noise), known)


def row_weights(
    states: int, actions: int, concentration: Any, rewards: Any, support: Any, known: Any
) -> tuple[np.ndarray, Support]:
    """Check the arguments of a ready prior, and give its concentrations and their layout."""
    pairs = whole_number("states", states), whole_number("actions", actions)
    if isinstance(rewards, str) and rewards not in LEARNT_REWARDS:
        raise ValueError(f"rewards must be an array or one of {', '.join(LEARNT_REWARDS)}, not {rewards!r}")
    layout = Support.of(support, *pairs, known.get("action_names"))
    require_room_for_rows(layout.shape)
    weights = np.asarray(concentration, float)
    if weights.ndim and weights.shape[-1] == states != layout.shape[-1]:
        weights = layout.compress(np.broadcast_to(weights, (*pairs, states)))
    return weights, layout


def dirichlet_prior(weights: Any, support: Support, rewards: Any, scales: tuple[Any, ...], known: Any) -> MDP:
    transitions = numpyro.sample("transitions", dist.Dirichlet(weights * support.mask))
    paid = _learnt(rewards, support.shape[:2], *scales) if isinstance(rewards, str) else rewards
    return MDP(transitions, paid, support=support, **known)


def even_rows(states: int, actions: int, support: Any, action_names: Any = None) -> np.ndarray:
    """Concentrations that are the same for each possible next state of a row, and sum to 1."""
    layout = Support.of(support, whole_number("states", states), whole_number("actions", actions), action_names)
    require_room_for_rows(layout.shape)
    return 1 / layout.mask.sum(-1, keepdims=True).clip(1)


def like(
    env: MDP,
    concentration: float | None = None,
    rewards: str = "normal-gamma",
    *,
    known_support: bool = False,
    fitted: bool = True,
) -> Callable[[], MDP]:
    """The default prior for learning `env`.

    It is told the states, actions, start, terminal states, the range of the mean rewards and their largest noise. At
    first a row's concentrations sum to 1, and each reward is centred on the top of that range. Its scale is half the
    range, the largest standard deviation that values within the range can have.

    Args:
        concentration: a fixed one, for each next state.
        rewards: `"known"`, or one of the ways to learn them in `dirichlet`.
        known_support: also tell it which transitions are possible.
        fitted: learn from the tried pairs how random each action's steps are, unless `concentration` is given, and
            what it tends to pay, if rewards are `"normal-gamma"`.
    """
    if not isinstance(env, MDP) or env.batch_shape:
        raise TypeError(f"like takes a single cp.MDP, not {env!r}")
    space, means = env.space, env.mean_rewards
    support = space.support.narrowed((env.rows > 0) & space.playable[..., None]) if known_support else None
    width = np.ptp(means[space.allowed]) / 2 or 1.0
    start = dirichlet(
        *space.shape,
        even_rows(*space.shape, support)
        if concentration is None
        else np.broadcast_to(concentration, (*space.shape, 1)),
        means if rewards == "known" else rewards,
        reward_mean=means[space.allowed].max(),
        reward_scale=width,
        noise=width,
        support=support,
        initial=space.initial,
        allowed=space.allowed,
        terminal=space.terminal,
        state_names=space.state_names,
        action_names=space.action_names,
    )
    parts = concentration is None, rewards == "normal-gamma"
    return Fitted(start, *parts, _loudest(env)) if fitted and any(parts) else start


@with_float64
def _loudest(env: MDP) -> float:
    """The largest standard deviation of a pair's rewards, among those that have one."""
    means, variance = env.reward_model, np.zeros(env.reward_shape)
    if isinstance(means, dist.Distribution):
        try:
            variance = variance + np.asarray(means.variance)
        except NotImplementedError:
            variance = variance + np.asarray(means.sample(Stream.REWARD_PROBES.key(0), (_DRAWS,))).var(0)
        means = np.asarray(mean_of(means, env.reward_shape))
    if env.pays_on_transitions:
        squares = np.where(env.rows > 0, variance + (means - env.mean_rewards[..., None]) ** 2, 0)
        variance = (env.rows * squares).sum(-1)
    return float(np.sqrt(variance[env.space.playable & np.isfinite(variance)].max(initial=0)))


def final_rewards(env: MDP, scale: float, noise: float = 1.0) -> Callable[[], MDP]:
    """Knows all of `env` but the reward of each step that can end an episode, whose mean is N(0, scale²)."""
    return functools.partial(final_rewards_prior, env, scale, noise)


def final_rewards_prior(env: MDP, scale: float, noise: float) -> MDP:
    final = ((env.rows > 0) & env.terminal[env.support.successors]).any(-1)
    belief = dist.Normal(np.where(final, 0, env.mean_rewards), np.where(final, scale, 1e-9 * scale))
    rewards = dist.Normal(numpyro.sample("mean_reward", belief), np.where(final, noise, 1e-6 * noise))
    return MDP.assemble(env.space, env.rows, rewards)


def _learnt(family: str, pairs: tuple[int, int], mean: Any, scale: Any, noise: Any) -> dist.Distribution:
    if family == "bernoulli":
        return dist.Bernoulli(numpyro.sample("mean_reward", dist.Beta(1.0, 1.0).expand(pairs)))
    if family == "normal-gamma":
        spread = numpyro.sample("reward_precision", dist.Gamma(1.0, 1.0).expand(pairs)) ** -0.5
        scale, noise = scale * spread, noise * spread
    return dist.Normal(numpyro.sample("mean_reward", dist.Normal(mean, scale).expand(pairs)), noise)
