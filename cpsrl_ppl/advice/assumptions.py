"""What an answer rests on, in sentences for every output."""

from collections.abc import Iterator

import numpy as np

from ..spec.labels import END, some_of
from ..spec.log import Log
from ..spec.mdp_spec import MDPSpec
from .assessment import Assessment
from .bayesian import Bayesian
from .problem import Problem

_NAMED = 4
_NOTABLE = 0.01  # share of a policy's steps


def assumptions(problem: Problem, assessment: Assessment) -> Iterator[str]:
    log, space, rows = problem.log, problem.space, problem.rows
    yield problem.starts.source
    yield (
        "The state holds everything that affected both the logged action and what followed. "
        "Today's policy takes each action as often as the log did in that state."
    )
    if isinstance(problem.model, Bayesian):
        yield (
            "The estimates rest on the given prior."
            if problem.pooled_log is None
            else "The estimates rest on a default prior."
        )
    elif not log.marks_endings and log.terminal.any():
        is_named = log.state_names[-1] != END
        last = (
            np.flatnonzero(log.terminal)
            if is_named
            else np.unique(rows.states[rows.next_states == len(space.states) - 1])
        )
        ends = _named(space, last)
        yield f"The log marks no endings. Episodes are taken to end at {ends}, which it often entered and never left."
    yield from _of_units(problem, assessment.design_effect)
    share = assessment.use.sum(-1) * ~space.terminal
    unseen = ~rows.finished.visits.any(-1) & (share > 0)
    if share[unseen].sum() > _NOTABLE * share.sum():
        guess = "The prior decides" if isinstance(problem.model, Bayesian) else "The states that led there stand in for"
        yield (
            f"The policy spends {share[unseen].sum() / share.sum():.0%} of its steps where the log stops: in "
            f"{_named(space, np.flatnonzero(unseen))}. {guess} what happens next."
        )
    if log.episodes is not None and log.times is not None and not log.marks_endings and not log.terminal.any():
        yield from _of_dropouts(log)
    if not np.ptp(rows.rewards):
        yield "Every reward in the log is the same, so the intervals cannot allow for any other."
    yield from log.notes


def _named(space: MDPSpec, states: np.ndarray) -> str:
    names = space.states
    return some_of([names[state] for state in states], _NAMED, str)


def _of_dropouts(log: Log) -> Iterator[str]:
    episodes, times = log.of_all_rows("episodes"), log.of_all_rows("times")
    last, lengths = np.zeros(episodes.max() + 1, int), np.bincount(episodes)
    np.maximum.at(last, episodes, times)
    if early := np.count_nonzero((last < last.max()) & (lengths < lengths.max()) & (lengths > 0)):
        yield (
            f"{early:,} of the {np.count_nonzero(lengths):,} histories stop before the log does. They are taken as cut "
            "off for no reason of their own. If they left, say so in a column named terminated."
        )


def _of_units(problem: Problem, design_effect: float) -> Iterator[str]:
    if (units := problem.rows.units) is None:
        yield "The log names no units, so its rows are taken as independent, given the state and action."
    else:
        widening = f", which widens the value's by {design_effect**0.5 - 1:.0%}" if design_effect > 1.1 else ""
        yield f"Intervals allow for differences among the log's {len(np.unique(units)):,} units{widening}."
