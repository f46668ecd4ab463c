"""Groups of agents, each in an MDP of its own.

Users see a batch of G MDPs. Inside, they are *stacked* into one MDP in which no step leaves its group: state s of
group g is state g * S + s. So steps, statistics, beliefs, samplers and files need to know nothing of groups.
"""

import math

import numpy as np
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, to_host
from .mdp import MDP
from .mdp_spec import MDPSpec
from .rewards import entries


def stack(batch: MDP) -> MDP:
    """A batch `[G]` as one MDP."""
    return _reshaped(batch, batch.space.stacked(len(batch)), (-1, *batch.rows.shape[-2:]))


def unstack(mdps: MDP) -> MDP:
    """Stacked MDPs as a batch whose last axis is the group. Those without groups stay as they are."""
    space = mdps.space
    if space.groups is None:
        return mdps
    return _reshaped(mdps, space.member, (*mdps.batch_shape, space.groups, *space.member_shape))


def _reshaped(mdps: MDP, space: MDPSpec, shape: tuple[int, ...]) -> MDP:
    rows, old = mdps.rows.reshape(shape), mdps.reward_shape
    new = rows.shape if mdps.pays_on_transitions else rows.shape[:-1]
    rewards: Array | Distribution = mdps.reward_model
    if isinstance(rewards, Distribution):
        return MDP.assemble(space, rows, to_host(entries(rewards, old, np.arange(math.prod(old)).reshape(new))))
    return MDP.assemble(space, rows, rewards.reshape(new))
