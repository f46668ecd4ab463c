"""Working out which row follows which, from the units, episodes, times and steps of a log."""

import warnings
from collections.abc import Collection
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..runtime.checks import first_true_index
from ..spec.log import canonical_order
from ..spec.steps import Steps
from .cells import Coded, labels
from .columns import ORDER_ROLES, option
from .table import Table
from .times import Times, read_times

IF_BANDIT = f"If each row is a decision on its own, with nothing after it, say so with {option('next_state', None)}"
_IF_UNITS = f"If the rows are of several units, name their column, as {option('unit')}"


@dataclass
class Panel:
    """Its methods give the arrays of a `Context`, with the rows in the source's order."""

    table: Table
    ids: dict[str, np.ndarray] = field(default_factory=dict)  # the unit and the episode, where given
    clocks: dict[str, Times] = field(default_factory=dict)  # the time and the step, where given
    notes: list[str] = field(default_factory=list)
    groups: Coded | None = None  # a history never crosses from one to another

    def read(self, named: Collection[str], needs_order: bool, exact: bool) -> None:
        """A column that cannot be read is left out with a warning, unless the user named it or the log needs it."""
        table = self.table if needs_order else replace(self.table, typed=False)  # only an order hangs on a misspelt id
        for role in filter(self.table.__contains__, (*ORDER_ROLES, "group")):
            column = self.table[role]
            try:
                if role in ("time", "step"):
                    self.clocks[role] = read_times(self.table, column)
                    continue
                coded = labels(self.table if role == "group" else table, [column], exact, natural=role == "group")
                if bad := first_true_index(coded.columns[0] < 0):
                    raise self.table.error(bad[0], column, "the value is missing")
                if role == "group":
                    self.groups = coded
                else:
                    self.ids[role] = coded.columns[0]
            except ValueError as error:
                if role == "group" and role not in named:
                    raise ValueError(f"{error}. To take the groups together, pass {option(role, None)}") from None
                if needs_order or role in named:
                    raise
                warnings.warn(f"{error}. The column is ignored; to say so, pass {option(role, None)}", stacklevel=2)
                self.notes.append(f"The column {column.name!r} could not be read as the {role}, and was ignored.")

    def has_repeat_visits(self) -> bool:
        """Whether the log says that any two rows belong together."""
        return bool(self.ids or self.clocks) and self._histories().max() + 1 < len(self.table)

    def single_steps(self, *content: np.ndarray) -> dict[str, Any]:
        """Each row is an episode."""
        known, count = self._known(), len(self.table)
        episodes = np.empty(count, int)
        episodes[canonical_order(*known.values(), *content)] = np.arange(count)
        return known | {"episodes": episodes, "positions": np.zeros(count, int), "first": np.ones(count, bool)}

    def with_next_states(self, steps: Steps) -> dict[str, Any]:
        """For a log that gives its next states, and so needs no order. What it cannot show stays unknown."""
        known, histories, ends = self._known(), self._histories(), np.asarray(steps.terminated)
        roles = self._ordering_roles()
        order, goes_on, tied = self._order(histories, roles)
        rows, next_rows = order[:-1], order[1:]
        resumes = self._resumptions(order, histories, goes_on)
        goes_on &= ~ends[rows]
        broken = goes_on & (steps.next_states[rows] != steps.states[next_rows])

        if roles and not tied.any() and (self.ids or not (broken | resumes).any()):
            context = known | _episodes(order, goes_on & ~broken)
            if count := np.count_nonzero(broken):
                # Unless rows are missing there, a break is a fresh start after a time limit.
                gaps = self.clocks[roles[-1]].irregular(rows[goes_on], next_rows[goes_on])
                resumes[goes_on] = broken[goes_on] & (gaps | ("episode" in self.ids))
                self.notes.append(
                    f"In {count:,} of the rows, the next state is not the state of the unit's next row, so the episode "
                    "was taken to break off there."
                )
            context["first"][next_rows[resumes]] = False
            return context

        if roles:
            why = "its values repeat" if tied.any() else "one row's next state is not always the next row's state"
            self.notes.append(f"The column {self.table[roles[-1]].name!r} does not put the rows in order: {why}.")
        if self.ids and np.bincount(histories[ends]).max(initial=0) <= 1 and ("episode" in self.ids or not roles):
            known["episodes"] = histories
        if "step" in self.clocks:  # if it counts within episodes, its lowest value still shows where they begin
            first = self.clocks["step"].ranks == 0
            if max(2, int(ends.sum())) <= first.sum() < len(first):
                known["first"] = first
        return known

    def followers(self, ends: np.ndarray, idle: np.ndarray) -> tuple[np.ndarray, dict[str, Any]]:
        """For a log without next states: the row that follows each, or -1.

        An `idle` row has no action, so it may show where an episode ended.
        """
        if not self.clocks:
            role = next(iter(self.ids))
            raise ValueError(
                f"the log has no next state, and no time by which to order the rows of each {role}. Name one, as "
                f"{option('time')}, or the next state, as {option('next_state')}. {IF_BANDIT}"
            )
        roles = self._ordering_roles()
        histories = self._histories()
        order, goes_on, tied = self._order(histories, roles)
        rows, next_rows, column = order[:-1], order[1:], self.table[roles[-1]]
        if bad := first_true_index(tied):
            remedy = "Keep one row for each, or name a column that tells them apart"
            if "unit" not in self.ids:
                remedy = _IF_UNITS
            raise self.table.error(
                next_rows[bad],
                column,
                f"{self._who(rows[bad])} has the {roles[-1]} {column.iloc[rows[bad]]} twice "
                f"(also at {self.table.locate(rows[bad])}), so its next state is not known. {remedy}. {IF_BANDIT}",
            )
        odd = self._resumptions(order, histories, goes_on)
        goes_on &= ~ends[rows] | idle[next_rows]
        odd[goes_on] = self.clocks[roles[-1]].irregular(rows[goes_on], next_rows[goes_on])
        if bad := first_true_index(odd):
            raise self.table.error(
                next_rows[bad],
                column,
                f"{self._who(rows[bad])} goes from {column.iloc[rows[bad]]} to {column.iloc[next_rows[bad]]}, which "
                "is not the log's usual step, so a gap may hide its next state. Add any missing rows, or begin a new "
                "`episode` after each gap. If each row is the next decision however long the wait, count a unit's "
                f"rows in a `step` column. {'' if self.ids else _IF_UNITS + '. '}{IF_BANDIT}",
            )
        if not self.ids:
            whose = "Each group's" if self.groups else "The"
            self.notes.append(f"{whose} rows were read as one history, in the order of {self.table[roles[0]].name!r}.")
        followers = np.full(len(order), -1)
        followers[rows[goes_on]] = next_rows[goes_on]
        return followers, self._known() | _episodes(order, goes_on)

    def _known(self) -> dict[str, Any]:
        """The units and the times."""
        units = {"units": next(iter(self.ids.values()))} if self.ids else {}
        return units | ({"times": next(iter(self.clocks.values())).ranks} if self.clocks else {})

    def _histories(self) -> np.ndarray:
        """A number for each unit, episode and group label that occur together."""
        first, *others = [*self.ids.values(), *(self.groups.columns if self.groups else ())] or [
            np.zeros(len(self.table), int)
        ]
        for other in others:
            first = np.unique(first * np.int64(len(self.table)) + other, return_inverse=True)[1]
        return first

    def _ordering_roles(self) -> list[str]:
        """A step counts the rows of an episode, whatever the time column holds."""
        return ["step"] if "step" in self.clocks and "episode" in self.ids else list(self.clocks)

    def _resumptions(self, order: np.ndarray, histories: np.ndarray, goes_on: np.ndarray) -> np.ndarray:
        """Of each pair of neighbours, whether the step falls back, but not to where the count begins."""
        if "step" not in self.clocks:
            return np.zeros(len(goes_on), bool)
        return (np.diff(histories[order]) == 0) & ~goes_on & (self.clocks["step"].ranks[order[1:]] > 0)

    def _order(self, histories: np.ndarray, roles: list[str]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows in order, and of each pair of neighbours whether one goes on to the other, and whether they tie."""
        order = canonical_order(histories, *(self.clocks[role].ranks for role in roles))
        moves = {role: np.diff(self.clocks[role].ranks[order]) for role in roles}
        together = np.diff(histories[order]) == 0
        tied = np.logical_and.reduce([together, *(move == 0 for move in moves.values())])
        return order, together & (moves["step"] > 0) if "step" in moves else together, tied

    def _who(self, row: int) -> str:
        return ", ".join(f"{self.table[role].name} {self.table[role].iloc[row]}" for role in self.ids) or "the log"


def _episodes(order: np.ndarray, goes_on: np.ndarray) -> dict[str, np.ndarray]:
    first = np.append(True, ~goes_on)
    episodes, place = first.cumsum() - 1, np.empty_like(order)
    place[order] = np.arange(len(order))
    positions = np.arange(len(order)) - np.flatnonzero(first)[episodes]
    return {"episodes": episodes[place], "positions": positions[place], "first": first[place]}
