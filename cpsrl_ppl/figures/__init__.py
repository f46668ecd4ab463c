"""Every figure of a report, as a function that returns a Matplotlib figure. Those of one panel also take an `ax`."""

from .contraction import (
    contraction_by_size,
    contraction_by_time,
    coverage,
    estimates,
    identification,
    mean_rewards,
    spread_by_visits,
)
from .decision import gain, policy, uplift
from .groups import borrowing, contraction_by_groups, regret_by_communication, regret_by_group
from .model_checks import calibration, predictive_checks, sampler_health
from .regret import (
    diversity,
    epochs,
    learning_curve,
    paper_figure,
    regret_by_size,
    regret_by_time,
    regret_overview,
    strategy_differences,
    team_regret,
)
from .states import explored, mdp_graph, visits

__all__ = [
    "borrowing",
    "calibration",
    "contraction_by_groups",
    "contraction_by_size",
    "contraction_by_time",
    "coverage",
    "diversity",
    "epochs",
    "estimates",
    "explored",
    "gain",
    "identification",
    "learning_curve",
    "mdp_graph",
    "mean_rewards",
    "paper_figure",
    "policy",
    "predictive_checks",
    "regret_by_communication",
    "regret_by_group",
    "regret_by_size",
    "regret_by_time",
    "regret_overview",
    "sampler_health",
    "spread_by_visits",
    "strategy_differences",
    "team_regret",
    "uplift",
    "visits",
]
