"""Which world each agent plans in."""

from dataclasses import fields

from ...planning.world import World
from .base import Shared, Strategy, Thompson, View
from .optimistic import Optimistic
from .seed import Seed
from .ucrl import UCRL

__all__ = ["NAMED", "UCRL", "Optimistic", "Seed", "Shared", "Strategy", "Thompson", "View", "World", "strategy_of"]

NAMED: dict[str, type[Strategy]] = {kind.name: kind for kind in (Thompson, Shared, Seed, Optimistic, UCRL)}


def strategy_of(choice: str | Strategy) -> Strategy:
    if isinstance(choice, Strategy):
        # Compiled code is reused for equal strategies, and only the fields of a dataclass are compared.
        if not hasattr(choice, "name") or vars(choice).keys() - {field.name for field in fields(choice)}:
            raise TypeError(f"{type(choice).__name__} needs a `name`, and @dataclass(frozen=True) for its settings")
        return choice
    if not isinstance(choice, str) or choice not in NAMED:
        raise ValueError(f"strategy must be one of {', '.join(map(repr, NAMED))} or a cp.Strategy, not {choice!r}")
    return NAMED[choice]()
