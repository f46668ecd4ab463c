"""The MDPs that a posterior holds likely: its mean, and draws in batches that fit in memory."""

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from ..results.posterior import Posterior
from ..runtime.arrays import to_host, with_float64
from ..spec.mdp import MDP
from ..spec.mdp_spec import MDPSpec

_BATCH_CELLS = 2**24
_MEAN_DRAWS = 200, 1000
_LONG_PLAN, _ENDED = 10**8, 1e-5  # cells times steps; the share of episodes still running


def batches(posterior: Posterior, fewest: int, most: int) -> Iterator[MDP]:
    """More draws the smaller the MDP, in batches of one size so that each function compiles once."""
    cells = math.prod(posterior.prior.named.support.shape)
    draws = min(max(_BATCH_CELLS // cells, fewest), most)
    count = min(draws, -(-draws * cells // _BATCH_CELLS))
    return (posterior.sample(-(-draws // count), seed) for seed in range(count))


@with_float64
def mean_mdp(posterior: Posterior) -> MDP:
    """Exact for a conjugate prior, and else the average of draws."""
    model, space = posterior.prior.model, posterior.prior.named
    if model.latents:
        means = ((mdps.rows.mean(0), mdps.mean_rewards.mean(0)) for mdps in batches(posterior, *_MEAN_DRAWS))
        return MDP.assemble(space, *(np.mean(part, 0) for part in zip(*means, strict=True)))
    transitions, rewards = to_host(model.given(model.trimmed(posterior.experience)).beliefs(None))
    return MDP.assemble(space, transitions.mean(), rewards.mean())


def steps_that_matter(mdp: MDP, policy: np.ndarray, horizon: int) -> int:
    """The horizon or, where planning to it is costly, the step by which this policy has all but surely ended."""
    if mdp.rows.size * horizon < _LONG_PLAN:
        return horizon
    S = len(mdp.terminal)
    states, running = np.arange(S), ~mdp.terminal / S
    for step, rule in enumerate(np.broadcast_to(policy, (horizon, S)), 1):
        flow = running[:, None] * mdp.rows[states, rule]
        running = np.bincount(mdp.support.successors[states, rule].ravel(), flow.ravel(), S) * ~mdp.terminal
        if running.sum() < _ENDED:
            return step
    return horizon


def restricted(mdp: MDP, space: MDPSpec) -> MDP:
    """With another space's allowed actions and terminal states."""
    return MDP.assemble(replace(mdp.space, allowed=space.allowed, terminal=space.terminal), mdp.rows, mdp.reward_model)
