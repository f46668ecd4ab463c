"""From a log to a decision: which policy to follow, and whether it beats today's."""

from .api import evaluate, recommend
from .results import Evaluation, Recommendation

__all__ = ["Evaluation", "Recommendation", "evaluate", "recommend"]
