"""What the report about a decision shows."""

from collections.abc import Iterator

import numpy as np

from .. import figures
from ..advice import Evaluation, Recommendation
from ..advice.results import percent
from ..diagnostics.decision import THIN, by_importance, evidence, findings, state_name
from ..diagnostics.verdict import counted
from ..figures.decision import MOST_STATES
from .content import Card, Chapter, chapter
from .tables import Table

_MOST_ROWS = 10


def decision_chapter(result: Evaluation) -> Chapter:
    """Under a user's prior, the checks of its posterior follow."""
    rows, space, is_advice = result.problem.rows, result.space, isinstance(result, Recommendation)
    units = "" if rows.units is None else f" from {counted(len(np.unique(rows.units)), 'unit')}"
    size = counted(np.count_nonzero(~space.terminal), "state"), counted(space.shape[1], "action")
    about = f"A log of {counted(len(rows), 'decision')}{units}, in {size[0]} with {size[1]}."
    opening = [*findings(result), evidence(result)]
    sections = {"The policy": list(_policy(result)), "The gain": list(_gain(result))}
    sections["The evidence"] = [*_thin(result), _assumptions(result)]
    settings = {"criterion": result.criterion, "model": "the default, with no prior of your own"}
    routes = Table([], [])
    if result.problem.user_prior:
        fitted = chapter(result.posterior)
        opening += [finding for finding in fitted.findings if finding.status == "warning"]
        checks = Table(["question", "answer"], [[finding.question, finding.answer] for finding in fitted.findings], 2)
        sections |= {"Your prior": [Card("Checks", "Of the posterior given the whole log.", table=checks)]}
        sections |= {f"Your prior: {name.lower()}": cards for name, cards in fitted.sections.items()}
        settings, routes = {"criterion": result.criterion, **fitted.settings}, fitted.routes
    title = "What the log recommends" if is_advice else "What the log says of a rule"
    return Chapter(title, about, opening, sections, settings, routes)


def _policy(result: Evaluation) -> Iterator[Card]:
    reading = "Each bar shows how often each action is taken in one state. Arrows mark the changes."
    if np.count_nonzero(~result.space.terminal) > MOST_STATES:
        reading += " Only the states that matter most are drawn."
    yield Card("Beside today's", reading, figures.policy(result))
    if len(changed := by_importance(result)):
        rules, logged = result.probabilities.reshape(-1, *result.space.shape), result.problem.rows
        occupancy = result.occupancy
        rows = [
            [
                state_name(result, state),
                result.in_words(logged.shares[state]) or "no data",
                _by_step(result, rules[:, state]),
                percent(occupancy[state]),
                f"{logged.visits[state, rules[0, state] > 0].sum():,}",
            ]
            for state in changed[:_MOST_ROWS]
        ]
        if len(changed) > _MOST_ROWS:
            rows.append([f"and {len(changed) - _MOST_ROWS:,} more"])
        reading = (
            "Largest first. The last columns are the state's share of all steps, and the rows behind the new action."
        )
        yield Card(
            "The changes",
            reading,
            table=Table(["state", "today", "new", "steps", "rows"], rows, 3),
        )


def _by_step(result: Evaluation, rules: np.ndarray) -> str:
    first, *later = np.flatnonzero(np.diff(rules, axis=0, prepend=np.nan).any(-1))
    parts = [result.in_words(rules[first]), *(f"{result.in_words(rules[h])} from step {h + 1}" for h in later[:2])]
    return "; ".join(parts) + "; …" * (len(later) > 2)


def _gain(result: Evaluation) -> Iterator[Card]:
    reading = "Dots are the estimates, and bars their 90% intervals."
    if result.changes.any():
        reading += " The policies share much of their uncertainty, so judge the gain by its own interval."
    yield Card("Value", reading, figures.gain(result))
    if np.ptp(result.assessment.uplift.draws):
        yield Card("Gain over today", "The dot is the chance of any gain at all.", figures.uplift(result))


def _thin(result: Evaluation) -> Iterator[Card]:
    visits, space = result.problem.rows.visits, result.space
    use = result.assessment.use * ~space.terminal[:, None]
    use, behind = use / use.sum(), np.column_stack([visits, visits.sum(-1)])
    order = np.argsort(-use / (behind + 0.5), axis=None, kind="stable")[: min(np.count_nonzero(use), _MOST_ROWS)]
    choices = [*map(str, space.actions), "as today"]
    rows = [
        [state_name(result, s), choices[a], percent(use[s, a]), f"{behind[s, a]:,}"]
        for s, a in zip(*np.unravel_index(order, use.shape), strict=True)
    ]
    reading = (
        f"The choices with the fewest rows for their use. More data would help most here; under {THIN} rows is thin."
    )
    yield Card("Where it is thinnest", reading, table=Table(["state", "action", "steps", "rows"], rows, 2))


def _assumptions(result: Evaluation) -> Card:
    reading = "No interval allows for one of these being wrong, or for a future unlike the log."
    return Card("What was assumed", reading, table=Table([], [[sentence] for sentence in result.assumptions]))
