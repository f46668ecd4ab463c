"""Logged data: reading it, and the policy that it supports."""

from .holdout import recommend
from .log import read_log
from .recommendation import Recommendation

__all__ = ["Recommendation", "read_log", "recommend"]
