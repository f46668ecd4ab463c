"""A team that divides the exploring.

One visit to a new pair teaches much, and a hundred at once teach little more. So the agents queue for each pair,
starting from a random one, and each takes the bonus that would be left once those ahead had been there. Those at the
front scout, and the rest play what is known. As a pair's visits grow, it takes more agents to learn anything, and more
get its bonus.
"""

from dataclasses import dataclass

from ...beliefs import variates
from ...planning.world import World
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
        ahead = (variates.integers(team.key, known.shape, 2**30) + view.place) % team.peers
        return with_bonus(outlook, outlook.bonus * known / (known + _VISITS_AHEAD * ahead), key)
