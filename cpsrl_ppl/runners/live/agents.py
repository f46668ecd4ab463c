"""Where each agent of a service is in its episode, and the draw that it follows.

An agent is forgotten when its episode ends. Those that have not been seen for a while move from memory to a
temporary table, so that agents who leave without a word cost nothing but disk.
"""

import itertools
import json
from collections.abc import Sequence

from ...storage.record import Record
from .labels import agent_key

_MOST_AGENTS, _MOST_BYTES = 2**13, 2**24  # in memory

# After a restart, each agent's last decision shows its place. Its draw is lost.
_RESTORE = """
INSERT INTO places
SELECT who, episode, step + 1, coalesce(began, 0), NULL, 0, 0, NULL
FROM (SELECT agent_key(agent) AS who, max(id), episode, step FROM decisions GROUP BY who)
LEFT JOIN (
    SELECT episode, max(step) + 1 AS began FROM endings JOIN decisions ON id = decision GROUP BY episode
) USING (episode)
WHERE step + 1 - coalesce(began, 0) BETWEEN 1 AND ? - 1
"""

# A plain tuple, which the garbage collector need not follow:
#   episode  the id of its first decision
#   step     how many decisions the agent has had since then
#   began    the step at which the episode really began, if a late report has shown that to be later than 0
#   group, version and epoch of the agent's draw, and its plan: the ranks [stages, S, A], or None
type Place = tuple[int, int, int, int | None, int, int, bytes | None]


class Agents:
    """Agents are known by their `agent_key`. An episode has at most `horizon` decisions."""

    def __init__(self, record: Record, horizon: int, plan_bytes: int) -> None:
        self._record, self._horizon = record, horizon
        self._capacity = max(min(_MOST_AGENTS, _MOST_BYTES // plan_bytes), 2)
        self._recent: dict[str, Place | None] = {}  # the oldest first. None hides a row of the table
        record.define("agent_key", agent_key)
        record.read("CREATE TEMP TABLE places (who TEXT PRIMARY KEY, episode, step, began, grp, version, epoch, plan)")
        if horizon > 1:
            record.read(_RESTORE, horizon)
        self._has_table = bool(record.read("SELECT 1 FROM places LIMIT 1"))

    def places(self, agents: list[str]) -> list[Place | None]:
        """None for an agent that is about to start an episode."""
        recent, stored = self._recent, {}
        if self._has_table and (missing := [agent for agent in agents if agent not in recent]):
            query = "SELECT places.* FROM json_each(?) CROSS JOIN places ON who = value"
            stored = {row[0]: row[1:] for row in self._record.read(query, json.dumps(missing))}
        return [recent.get(agent) or stored.get(agent) for agent in agents]

    def move(self, agents: list[str], places: Sequence[Place]) -> None:
        recent = self._recent
        for agent, place in zip(agents, places, strict=True):
            recent.pop(agent, None)
            _, step, began, _, _, _, _ = place
            if 0 < step - began < self._horizon:
                recent[agent] = place
            elif self._has_table:
                recent[agent] = None

    def end(self, endings: list[tuple[str, int, int]]) -> None:
        """End each agent's episode after the given step. Decisions that it has had since then start the next one."""
        agents = [agent for agent, _, _ in endings]
        places = {agent: place for agent, place in zip(agents, self.places(agents), strict=True) if place}
        for agent, episode, step in endings:
            current, taken, began, *_ = places.get(agent, (None, 0, 0))
            if current == episode and step >= began:
                places[agent] = episode, taken, step + 1, None, 0, 0, None
        self.move(list(places), list(places.values()))

    def make_room(self) -> None:
        if len(self._recent) <= self._capacity:
            return
        oldest = list(itertools.islice(self._recent.items(), len(self._recent) - self._capacity * 15 // 16))
        self._record.write(
            ("REPLACE INTO places VALUES (?, ?, ?, ?, ?, ?, ?, ?)", [(who, *place) for who, place in oldest if place]),
            ("DELETE FROM places WHERE who = ?", [(who,) for who, place in oldest if not place]),
        )
        self._has_table = True
        for agent, _ in oldest:
            del self._recent[agent]
