"""A team that divides the exploring.

One visit to a new pair teaches much, and a hundred at once teach little more. So the agents queue for each pair,
and each takes the bonus that would be left once those ahead had been there. Those at the front scout, and the rest play
what is known. As a pair's visits grow, it takes more agents to learn anything, and more get its bonus.

The team stands in a ring. A state's queues start at evenly spaced points of it, turned at random in each epoch.
"""

from dataclasses import dataclass

import jax.numpy as jnp

from ...planning.world import World
from ...runtime import philox
from ...runtime.arrays import Array
from .base import View
from .bonus import Bonus, with_bonus

_VISITS_AHEAD = 0.45  # what each agent that is ahead in the queue counts for


@dataclass(frozen=True)
class Scouts(Bonus):
    """The settings are those of `Bonus`, which is the same for a lone agent."""

    name = "scouts"

    def world(self, view: View, key: Array) -> World:
        outlook = view.outlook
        team, known = outlook.team, outlook.mean.visits + 1
        S, A = known.shape
        first = philox.integers(team.key, (S, 1), 2**30) + jnp.arange(A) * team.peers // A
        ahead = (first + view.place) % team.peers
        return with_bonus(outlook, outlook.bonus * known / (known + _VISITS_AHEAD * ahead), key)
