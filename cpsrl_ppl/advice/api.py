"""Recommending a policy from a log, and evaluating a user's own."""

import warnings
from typing import Any

import numpy as np

from ..logs.bins import Bins
from ..logs.log import read_steps
from ..logs.table import Names, Source
from ..ppl.tracing import PriorFunction
from ..runtime.checks import whole_number
from ..spec.experience import Experience
from .assessment import Assessment, assess
from .improvement import improve
from .optimism import Optimism, optimism
from .problem import Problem
from .results import Evaluation, Recommendation
from .rules import as_policy, with_roles

DISAGREEMENT = (
    "The doubly robust check disagrees with the model. Something outside the state may have driven the logged "
    "actions, or the probabilities or the prior are wrong. Add that cause to the state before acting on this."
)


def recommend(
    log: Source,
    prior: PriorFunction | None = None,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    initial: Any = None,
    min_visits: int = 1,
    seed: int = 0,
    columns: Names | None = None,
    bins: Bins | None = None,
    decimal: str | None = None,
    exact_labels: bool = False,
) -> Recommendation:
    """Where to depart from the policy that wrote a log, and what that gains.

    Args:
        log: a file or table, read as by `read_log` with `columns`, `bins`, `decimal` and `exact_labels`.
        prior: by default, each action does what the log saw it do, and no family of rewards is assumed.
            With a `group` column it is `cp.priors.pooled`, and each group gets a policy of its own.
        horizon, discount: the criterion. With neither, it is the total reward over ten times the mean length of an
            episode if the log's episodes end, and else the average reward.
        initial: the start state, or a mapping from states to weights. By default, where the log's units began.
        min_visits: never change to an action tried fewer times than this, unless none in its state was tried more.
    """
    min_visits = whole_number("min_visits", min_visits)
    problem = _problem(log, prior, horizon, discount, initial, seed, columns, decimal, exact_labels, bins)
    visits, space = problem.rows.visits, problem.space
    eligible = space.playable & ((visits >= visits.max(-1, keepdims=True).clip(1, min_visits)) | (min_visits == 1))
    choice = improve(problem.model, space.initial, eligible)
    is_changed = (choice.policy != problem.model.mdp.as_today).any()
    assessment = assess(problem, choice.policy, optimism(problem, choice, eligible) if is_changed else Optimism())
    _warn_of_disagreement(assessment)
    return Recommendation(problem, choice.policy, assessment, choice, eligible & choice.doubt.has_evidence)


def evaluate(
    log: Source,
    rule: Any = None,
    prior: PriorFunction | None = None,
    *,
    horizon: int | None = None,
    discount: float | None = None,
    initial: Any = None,
    seed: int = 0,
    columns: Names | None = None,
    bins: Bins | None = None,
    decimal: str | None = None,
    exact_labels: bool = False,
) -> Evaluation:
    """What a rule of your own is worth, and whether it beats the policy that wrote the log.

    Args:
        rule: None for the logged policy; a mapping from each state to an action, or to a mapping of probabilities; a
            table like `recommend`'s `table`, `schedule` or `today`; a recommendation; or an array as `cp.plan` takes.
            States that it leaves out go on as today. The other arguments are those of `recommend`.
    """
    problem = _problem(log, prior, horizon, discount, initial, seed, columns, decimal, exact_labels, bins)
    policy = as_policy(with_roles(rule, columns), problem)
    assessment = assess(problem, policy, Optimism())
    untried = np.argwhere((assessment.use[:, :-1] > 0) & (problem.rows.finished.visits == 0) & problem.space.playable)
    if problem.user_prior is None and len(untried):
        warnings.warn(
            f"the log never tried {problem.space.describe(*untried[0])}"
            + (f", nor {len(untried) - 1:,} more of the rule's actions" if len(untried) > 1 else "")
            + ". The value takes today's outcome in their place, and only the intervals allow for the difference. "
            "A prior with shared parameters can say more",
            stacklevel=2,
        )
    if isinstance(rule, Recommendation) and np.array_equal(rule.problem.rows.rewards, problem.rows.rewards):
        warnings.warn("this advice was chosen on this log, which overstates it: use its own uplift", stacklevel=2)
    _warn_of_disagreement(assessment)
    return Evaluation(problem, policy, assessment)


def _problem(
    log: Source, prior: PriorFunction | None, horizon: Any, discount: Any, initial: Any, seed: int, *reading: Any
) -> Problem:
    if isinstance(log, Experience):
        raise TypeError("advice needs the single steps: give the log's path or table, not an Experience")
    return Problem.of(read_steps(log, *reading), prior, horizon, discount, initial, whole_number("seed", seed, 0))


def _warn_of_disagreement(assessment: Assessment) -> None:
    if assessment.doubly_robust and assessment.doubly_robust.disagrees:
        warnings.warn(DISAGREEMENT, stacklevel=3)
