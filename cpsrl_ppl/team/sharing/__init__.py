"""When agents hear of each other's steps. Each rule has a file, and a line here that names it on the command line."""

from .base import Channel, Instant, Sharing
from .delay import Delay
from .network import Network
from .rounds import Rounds

__all__ = ["RULES", "Channel", "Delay", "Instant", "Network", "Rounds", "Sharing", "rule_of"]

RULES: dict[str, type[Sharing]] = {
    "instant": Instant,
    "delay": Delay,
    "rounds": Rounds,
    "network": Network,
}


def rule_of(choice: Sharing | None) -> Sharing:
    if choice is not None and not isinstance(choice, Sharing):
        raise TypeError(f"sharing must be a rule such as cp.sharing.Delay(10), or a list of them, not {choice!r}")
    return choice or Instant()
