"""Which world each agent plans in."""

from .base import Shared, Strategy, Thompson, View

__all__ = ["NAMED", "Shared", "Strategy", "Thompson", "View", "strategy_of"]

NAMED: dict[str, type[Strategy]] = {kind.name: kind for kind in (Thompson, Shared)}


def strategy_of(choice: str | Strategy) -> Strategy:
    if isinstance(choice, Strategy):
        return choice
    if not isinstance(choice, str) or choice not in NAMED:
        raise ValueError(f"strategy must be one of {', '.join(map(repr, NAMED))} or a cp.Strategy, not {choice!r}")
    return NAMED[choice]()
