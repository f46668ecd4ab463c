"""Which world each agent plans in."""

from dataclasses import fields

from ...planning.world import World
from .auto import Auto
from .base import Shared, Strategy, Thompson, View
from .bonus import Bonus
from .greedy import Greedy
from .optimistic import Optimistic
from .scouts import Scouts
from .seed import Seed
from .ucrl import UCRL

__all__ = [
    "NAMED",
    "UCRL",
    "Auto",
    "Bonus",
    "Greedy",
    "Optimistic",
    "Scouts",
    "Seed",
    "Shared",
    "Strategy",
    "Thompson",
    "View",
    "World",
    "strategy_of",
]

NAMED: dict[str, type[Strategy]] = {
    kind.name: kind for kind in (Thompson, Auto, Shared, Seed, Optimistic, UCRL, Greedy, Bonus, Scouts)
}


def strategy_of(choice: str | Strategy) -> Strategy:
    if isinstance(choice, Strategy):
        # Compiled code is reused for equal strategies, and only the fields of a dataclass are compared.
        if not hasattr(choice, "name") or vars(choice).keys() - {field.name for field in fields(choice)}:
            raise TypeError(f"{type(choice).__name__} needs a `name`, and @dataclass(frozen=True) for its settings")
        return choice
    if not isinstance(choice, str) or choice not in NAMED:
        raise ValueError(f"strategy must be one of {', '.join(map(repr, NAMED))} or a cp.Strategy, not {choice!r}")
    return NAMED[choice]()
