"""Concurrent Thompson sampling for MDPs, with priors written in NumPyro."""

from . import envs, priors
from .core.checks import ConvergenceError
from .core.experience import Experience
from .core.mdp import MDP
from .core.support import Support
from .core.version import __version__
from .experiments.run import Run, load
from .experiments.sweep import simulate
from .inference.posterior import Posterior, fit
from .inference.prior import routes
from .planning.planner import Plan, plan
from .planning.structure import bias_span, communicating_classes, diameter, graph, reachable
from .team.protocols import Continuing, Episodic
from .team.strategies import Strategy

__all__ = [
    "MDP",
    "Continuing",
    "ConvergenceError",
    "Episodic",
    "Experience",
    "Plan",
    "Posterior",
    "Run",
    "Strategy",
    "Support",
    "__version__",
    "bias_span",
    "communicating_classes",
    "diameter",
    "envs",
    "fit",
    "graph",
    "load",
    "plan",
    "priors",
    "reachable",
    "routes",
    "simulate",
]
