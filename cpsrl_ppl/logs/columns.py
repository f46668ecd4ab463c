"""Deciding which of a table's columns plays which role."""

import re
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

from .table import Names

STEP_ROLES = ("state", "action", "reward", "next_state", "terminated")
ORDER_ROLES = ("unit", "episode", "time", "step")
ROLES = (*STEP_ROLES, *ORDER_ROLES, "group", "probability")

_REQUIRED = ("action", "reward")
_SEVERAL = ("state", "next_state")  # may each span several columns


def option(role: str, name: str | None = "NAME") -> str:
    """How to give a role a column, or none, for a message."""
    return f"columns={{{role!r}: {name}}} or --column {role}={name or ''}"


def plain(name: Hashable) -> str:
    """Without letter case and word separators."""
    return re.sub(r"[\s_.-]", "", str(name)).casefold()


def matches(header: Sequence[Hashable], name: Hashable) -> list[int]:
    """The columns with exactly this name, or else those that match it but for letter case and word separators."""
    exact = [i for i, cell in enumerate(header) if cell == name]
    return exact or [i for i, cell in enumerate(header) if plain(cell) == plain(name)]


class Request:
    """The columns that the user named, and for every other role the column of the role's own name."""

    def __init__(self, names: Names | None, with_context: bool) -> None:
        """Without `with_context`, roles that do not affect the steps are left out."""
        self.with_context = with_context
        names = {} if names is None else names
        if not isinstance(names, Mapping) or names.keys() - set(ROLES):
            raise ValueError(f"columns must map some of {', '.join(ROLES)} to the log's own names, not {names!r}")
        self.named = {role: _listed(name) for role, name in names.items()}
        for role, each in self.named.items():
            if (len(each) > 1 and role not in _SEVERAL) or (not each and role in _REQUIRED):
                raise ValueError(f"{role} must be one column, not {names[role]!r}")

    def leaves_empty(self, role: str) -> bool:
        return self.named.get(role) == []

    def fit(self, header: Sequence[Hashable]) -> tuple[int, int]:
        """Higher for a row that is more likely to be the header."""
        return sum(bool(matches(header, name)) for role in ROLES for name in self.named.get(role, [role])), len(header)

    def positions(self, header: Sequence[Hashable], where: str) -> dict[str, list[int]]:
        found: dict[str, list[int]] = {}
        claimed = {i for each in self.named.values() for name in each for i in matches(header, name)}
        for role in ROLES:
            for name in self.named.get(role, [role]):
                hits = matches(header, name)
                if role not in STEP_ROLES and role not in self.named:
                    hits = [i for i in hits if i not in claimed]
                if len(hits) > 1:
                    raise ValueError(f"{where}: two columns are called {name!r}")
                if hits:
                    found.setdefault(role, []).extend(hits)
                elif role in self.named or role in _REQUIRED:
                    raise _missing(header, role, name, where)

        taken = [i for role in STEP_ROLES for i in found.get(role, [])]
        if twice := [i for i in taken if taken.count(i) > 1]:
            raise ValueError(f"{where}: column {header[twice[0]]!r} is given two roles")
        if "next_state" in found and "state" not in found:
            raise _missing(header, "state", "state", where)
        if "next_state" in found and len(found["next_state"]) != len(found["state"]):
            raise ValueError(f"{where}: state and next_state must have equally many columns, in the same order")
        if self.with_context:
            return found
        needed = STEP_ROLES if "next_state" in found or self.leaves_empty("next_state") else STEP_ROLES + ORDER_ROLES
        checked = {"group"} | ({"probability"} & self.named.keys())
        return {role: each for role, each in found.items() if role in needed or role in checked}


def _listed(name: Any) -> list[Hashable]:
    return [] if name is None else list(name) if isinstance(name, list | tuple) else [name]


def _missing(header: Sequence[Hashable], role: str, name: Hashable, where: str) -> ValueError:
    among = ", ".join(map(repr, header))[:300]
    return ValueError(f"{where}: no column {name!r} among {among}. Name the one to use, as {option(role)}")
