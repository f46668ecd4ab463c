"""Concurrent Thompson sampling for MDPs, with priors written in NumPyro."""

from . import diagnostics, envs, figures, priors
from .conformance import check_strategy
from .core.checks import ConvergenceError
from .core.experience import Experience
from .core.mdp import MDP
from .core.support import Support
from .core.version import __version__
from .diagnostics import calibrate
from .drivers.coordinator import Coordinator
from .drivers.gymnasium import train
from .drivers.remote import RemoteCoordinator
from .experiments.run import Run, load
from .experiments.sweep import simulate
from .inference.posterior import Posterior, fit
from .inference.prior import routes
from .logs import read_log, recommend
from .planning.planner import Plan, plan
from .planning.structure import bias_span, communicating_classes, diameter, graph, reachable
from .reporting import report
from .team import strategies
from .team.protocols import Continuing, Episodic
from .team.strategies import Strategy

__all__ = [
    "MDP",
    "Continuing",
    "ConvergenceError",
    "Coordinator",
    "Episodic",
    "Experience",
    "Plan",
    "Posterior",
    "RemoteCoordinator",
    "Run",
    "Strategy",
    "Support",
    "__version__",
    "bias_span",
    "calibrate",
    "check_strategy",
    "communicating_classes",
    "diagnostics",
    "diameter",
    "envs",
    "figures",
    "fit",
    "graph",
    "load",
    "plan",
    "priors",
    "reachable",
    "read_log",
    "recommend",
    "report",
    "routes",
    "simulate",
    "strategies",
    "train",
]
