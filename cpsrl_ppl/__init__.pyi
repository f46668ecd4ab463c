# The public names. `__init__.py` reads this file, and imports each when it is first used.

from . import diagnostics, envs, figures, priors
from .advice import evaluate, recommend
from .diagnostics import calibrate
from .experiments.conformance import check_strategy
from .experiments.simulate import simulate
from .inference.prior import routes
from .logs import read_log
from .planning.planner import Plan, plan
from .planning.structure import bias_span, communicating_classes, diameter, graph, reachable
from .reporting import report
from .results.posterior import Posterior, fit
from .results.run import Run, load
from .runners.cluster.remote import RemoteCoordinator
from .runners.gymnasium.train import train
from .runners.live.coordinator import Coordinator
from .runtime.checks import ConvergenceError
from .runtime.version import __version__
from .spec.distributions import WithMean, ZeroInflated
from .spec.experience import Experience
from .spec.mdp import MDP
from .spec.support import Support
from .team import sharing, strategies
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
    "WithMean",
    "ZeroInflated",
    "__version__",
    "bias_span",
    "calibrate",
    "check_strategy",
    "communicating_classes",
    "diagnostics",
    "diameter",
    "envs",
    "evaluate",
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
    "sharing",
    "simulate",
    "strategies",
    "train",
]
