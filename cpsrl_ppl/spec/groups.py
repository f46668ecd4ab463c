"""Groups of agents, each in an MDP of its own.

Users see a batch of G MDPs. Inside, they are *stacked* into one MDP in which no step leaves its group: state s of
group g is state g * S + s. So steps, statistics, beliefs, samplers and files need to know nothing of groups.
"""

import math
from collections.abc import Hashable, Sequence

import numpy as np
from numpyro.distributions import Distribution

from ..runtime.arrays import Array, to_host
from .labels import WHOLE, spelling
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


def group_indices(space: MDPSpec, labels: Sequence[Hashable], source: str, or_indices: bool = False) -> np.ndarray:
    """The index of each of these groups, by name. With `or_indices` by index too, unless some name is a number."""
    names = space.group_labels
    index = {spelling(name): i for i, name in enumerate(names)}
    if len(index) < len(names):
        raise ValueError("two of the prior's group_names read the same, as 7 and '7' do: rename one")
    if or_indices and not any(map(WHOLE.fullmatch, index)):
        index |= {str(i): i for i in range(len(names))}
    for label in labels:
        if spelling(label) not in index:
            shown = ", ".join(map(repr, names[:8])) + (f" and {len(names) - 8:,} more" if len(names) > 8 else "")
            known = f"names only {shown}" if space.group_names else f"has only the groups 0 to {len(names) - 1}"
            raise ValueError(f"{source} group {label!r}, but the prior {known}")
    return np.array([index[spelling(label)] for label in labels], np.int64)


def _reshaped(mdps: MDP, space: MDPSpec, shape: tuple[int, ...]) -> MDP:
    rows, old = mdps.rows.reshape(shape), mdps.reward_shape
    new = rows.shape if mdps.pays_on_transitions else rows.shape[:-1]
    rewards: Array | Distribution = mdps.reward_model
    if isinstance(rewards, Distribution):
        return MDP.assemble(space, rows, to_host(entries(rewards, old, np.arange(math.prod(old)).reshape(new))))
    return MDP.assemble(space, rows, rewards.reshape(new))
