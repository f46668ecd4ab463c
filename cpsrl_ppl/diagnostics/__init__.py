"""Tables and verdicts about a run or a posterior. `cp.figures` draws them, and `cp.report` gathers them."""

from .calibration import Calibration, calibrate
from .comparison import compare
from .contraction import contraction, coverage, exponents, identification
from .groups import borrowing, communication, contraction_by_groups, regret_by_group, worst_quarter
from .model_checks import predictive_checks, sampler_health, worst_pairs
from .team import epoch_bound, learning, visits
from .verdict import Finding, verdict

__all__ = [
    "Calibration",
    "Finding",
    "borrowing",
    "calibrate",
    "communication",
    "compare",
    "contraction",
    "contraction_by_groups",
    "coverage",
    "epoch_bound",
    "exponents",
    "identification",
    "learning",
    "predictive_checks",
    "regret_by_group",
    "sampler_health",
    "verdict",
    "visits",
    "worst_pairs",
    "worst_quarter",
]
