"""Reading a table into a `Log`. Its rows may be whole steps, a panel without next states, or a bandit's decisions."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..runtime.checks import first_true_index
from ..spec.endings import UNNAMED
from ..spec.experience import Experience
from ..spec.labels import start_distribution
from ..spec.log import Log, Unfinished, canonical_order
from ..spec.steps import Steps
from .bins import Bins
from .columns import STEP_ROLES, Request, option, plain
from .content import Content
from .formats import read_table
from .numbers import STYLES
from .panel import IF_BANDIT, Panel
from .table import Names, Source, Table


def read_log(
    source: Source,
    columns: Names | None = None,
    *,
    bins: Bins | None = None,
    initial: Any = None,
    decimal: str | None = None,
    exact_labels: bool = False,
) -> Experience:
    """Read a log from a CSV, Parquet, JSON Lines or xlsx file, or from a pandas, Polars or Arrow table.

    The columns are `state`, `action`, `reward` and, optionally, `next_state`, `terminated`, `unit`, `episode`, `time`,
    `step`, `group` and `probability`.
    Without `next_state`, it is the state of the unit's next row in time; without an order
    either, each row is an episode of one step. States and actions may be any labels: a prior's names decide their
    indices, and without names they must be the indices.

    Args:
        columns: the log's own names for some of those, such as `{"unit": "customer", "state": ["tier", "age"]}`.
            None leaves a role empty, so `{"next_state": None}` declares a bandit log.
        bins: for each column of measurements, its edges or a count of equally full bins, such as `{"age": 5}`.
        initial: the start state, a mapping from states to weights, or an array of probabilities.
        decimal: `"."` or `","`, needed only where a number such as 1,234 could be read either way.
        exact_labels: accept labels that differ only in letter case or the like, and numbers that hardly ever repeat.
    """
    log = _read(source, columns, decimal, exact_labels, bins, with_context=False).numbered()
    return log.experience(None if initial is None else start_distribution(initial, log.state_names))


def read_steps(
    source: Source,
    columns: Names | None = None,
    decimal: str | None = None,
    exact_labels: bool = False,
    bins: Bins | None = None,
) -> Log:
    """As `read_log`, but keeping each step, in the source's order, with all that the log says of it."""
    return _read(source, columns, decimal, exact_labels, bins, with_context=True)


def _read(
    source: Source, columns: Names | None, decimal: str | None, exact: bool, bins: Bins | None, with_context: bool
) -> Log:
    """Without `with_context`, units and times are read only if the next states depend on them."""
    if decimal not in (None, *STYLES):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}")
    if not isinstance(bins := {} if bins is None else bins, Mapping):
        raise TypeError(f"bins must map columns to their edges or counts, as in {{'age': 5}}, not {bins!r:.200}")
    request = Request(columns, with_context)
    table = read_table(source, request, bins.keys(), decimal)
    table, content = _without_empty_rows(table, Content.of(table, bins, decimal, exact))

    steps, panel = content.steps, Panel(table)
    context: dict[str, Any] = {}
    given, declared = "next_state" in table, request.leaves_empty("next_state")
    needs_order = not given and not declared and "state" in table and not np.all(steps.terminated)
    panel.read(request.named, needs_order, exact)
    derived = needs_order and panel.has_repeat_visits()
    bandit = not given and not derived

    if bandit:
        panel.notes += _bandit_notes(table, request, panel, steps)
        steps = steps._replace(terminated=np.ones(len(table), bool))
    if derived:
        steps, cut_off, context = _derived(table, panel, steps)
    else:
        _refuse_blanks(table, steps, np.False_)
        if with_context and np.all(steps.terminated):
            extra = [] if content.probabilities is None else [content.probabilities]
            extra += panel.groups.columns if panel.groups else []
            context = panel.single_steps(*steps[:4], *extra)
        elif with_context:
            context = panel.with_next_states(steps)
    if content.probabilities is not None:
        context["probabilities"] = _checked_probabilities(table, content.probabilities, steps)
    if panel.groups:
        context["groups"] = panel.groups.columns[0]

    unfinished = None
    if derived:
        steps, context, unfinished = _set_apart(steps, context, cut_off)
    return Log.of(
        steps,
        content.state_names,
        content.action_names,
        unfinished=unfinished,
        marks_endings=bandit or "terminated" in table,
        state_columns=tuple(column.name for column in table.columns.get("state", [])),
        state_bins=content.state_bins,
        notes=tuple(panel.notes),
        group_names=panel.groups.names if panel.groups else None,
        **context,
    )


def _without_empty_rows(table: Table, content: Content) -> tuple[Table, Content]:
    states, actions, rewards, next_states = content.steps[:4]
    if len(actions) and actions.min() >= 0:
        return table, content
    empty = (actions < 0) & np.isnan(rewards) & (next_states < 0) & ((states < 0) | ("state" not in table))
    if empty.all():
        raise ValueError("the log has column names but no steps")
    if not empty.any():
        return table, content
    rows = np.flatnonzero(~empty)
    probabilities = None if content.probabilities is None else content.probabilities[rows]
    return table.take(rows), replace(content, steps=content.steps.take(rows), probabilities=probabilities)


def _refuse_blanks(table: Table, steps: Steps, last: np.ndarray | np.bool_) -> None:
    """The `last` row of a history needs only its state."""
    labels = steps.states, steps.actions, *[steps.next_states] * ("next_state" in table)
    if min(column.min() for column in labels) >= 0 and not np.isnan(steps.rewards.min()):
        return
    blanks = {"state": steps.states < 0, "action": steps.actions < 0, "reward": np.isnan(steps.rewards)}
    blanks["action"][last] = blanks["reward"][last] = False
    if "next_state" in table:
        blanks["next_state"] = (steps.next_states < 0) & ~np.asarray(steps.terminated)
    if faults := [(bad[0], role) for role, blank in blanks.items() if (bad := first_true_index(blank))]:
        row, role = min(faults, key=lambda fault: fault[0])
        columns = [column for each in STEP_ROLES for column in table.columns.get(each, [])]
        texts = {column.name: "" if column.isna().iloc[row] else str(column.iloc[row]) for column in columns}
        blank = min(table.columns[role], key=lambda column: len(texts[column.name].strip()))
        held = ", ".join(map(repr, texts.values()))
        raise table.error(row, blank, f"the value is missing. Each row must be a step, and this one holds {held}")


def _checked_probabilities(table: Table, probabilities: np.ndarray, steps: Steps) -> np.ndarray:
    acted = (steps.actions >= 0) & ~np.isnan(steps.rewards)
    if bad := first_true_index(acted & ~((probabilities > 0) & (probabilities <= 1))):
        found = "missing" if np.isnan(probabilities[bad]) else f"{probabilities[bad]:g}"
        raise table.error(
            bad[0],
            table["probability"],
            f"the probability of the logged action must be above 0 and at most 1, but is {found}. "
            f"To ignore the column, pass {option('probability', None)}",
        )
    return probabilities


def _bandit_notes(table: Table, request: Request, panel: Panel, steps: Steps) -> list[str]:
    """Says that each row is taken as an episode, or raises where the log hints at a column that was not named."""
    unused = ", ".join(map(repr, table.unused))[:300]
    if not request.leaves_empty("next_state"):
        if hints := [name for name in table.unused if "next" in plain(name)]:
            raise ValueError(
                f"the log has no column 'next_state', but has {hints[0]!r}. Name the one to use, as "
                f"{option('next_state')}. {IF_BANDIT}"
            )
        if "terminated" in table and (bad := first_true_index(~np.asarray(steps.terminated))):
            raise table.error(
                bad[0],
                table["terminated"],
                f"the episode goes on, but the log does not show to which state. Name that, as {option('next_state')}"
                f", or the state, unit and time from which to derive it. {IF_BANDIT}",
            )
        panel_like = panel.ids and panel.clocks and panel.has_repeat_visits()
        if panel_like and unused and "state" not in table and not request.leaves_empty("state"):
            raise ValueError(
                f"the log follows units over time, but has no column 'state'. If it is among {unused}, name it, as "
                f"{option('state')}. If there is none, say so with {option('state', None)}"
            )
    notes = ["Each row was read as a decision on its own, which does not affect later ones."]
    if "state" not in table:
        notes.append("The log has no state, so all rows were read as the same situation.")
    return [*notes, f"These columns were not used: {unused}."] if unused else notes


def _derived(table: Table, panel: Panel, steps: Steps) -> tuple[Steps, np.ndarray, dict[str, Any]]:
    """With each row's next state from the row that follows it. Also gives the rows that were cut off."""
    ends, idle = np.asarray(steps.terminated), (steps.actions < 0) & np.isnan(steps.rewards)
    followers, context = panel.followers(ends, idle)
    last = followers < 0
    _refuse_blanks(table, steps, idle & last | np.isnan(steps.rewards) & last & ~ends)
    if last.all():
        raise ValueError(f"no row of the log has a next state: each is the last of its episode. {IF_BANDIT}")
    if count := np.count_nonzero(last & ~ends):
        panel.notes.append(
            f"The log stops without an ending in {count:,} of its rows, each the last of a unit or episode. "
            "They have no next state, and were not taken as endings."
        )
    next_states = np.where(last, UNNAMED, steps.states[followers])
    marked_later = ~last & (ends & idle)[followers]  # on the row that shows the final state
    cut_off = last & ~ends
    cut_off |= _surplus_endings(steps, ends & ~idle, cut_off & ~idle, ~last & ~ends, context)
    return steps._replace(next_states=next_states, terminated=ends | marked_later), cut_off, context


def _surplus_endings(
    steps: Steps, ended: np.ndarray, cut_off: np.ndarray, followed: np.ndarray, context: dict[str, Any]
) -> np.ndarray:
    """The endings to set apart, so that each pair's whole steps end as often as all its rows do.

    In a unit's last period, a row is a whole step only if it ends. So where a pair loses a share of its other rows to
    the cut-off, it must lose the same share of its endings, spread evenly over their rewards.
    """
    rows, surplus = np.flatnonzero(ended), np.zeros(len(ended), bool)
    if len(rows) and cut_off.any():
        pairs = np.unique(steps.pairs(steps.actions.max() + 1), return_inverse=True)[1]
        endings, lost, kept = (np.bincount(pairs, mask)[pairs[rows]] for mask in (ended, cut_off, followed))
        ties = [column[rows] for column in context.values()]
        order = canonical_order(lost, kept, endings, pairs[rows], steps.rewards[rows], *ties)
        surplus[rows[order]] = np.diff(np.round((lost / (lost + kept).clip(1))[order].cumsum()), prepend=0) > 0
    return surplus


def _set_apart(
    steps: Steps, context: dict[str, Any], cut_off: np.ndarray
) -> tuple[Steps, dict[str, Any], Unfinished | None]:
    """The whole steps with their context, and the rows that lack only a next state."""
    acted = ~np.isnan(steps.rewards)
    whole, rest = acted & ~cut_off, acted & cut_off
    for name in {"units", "episodes"} & context.keys():  # one that only showed a state leaves no hole in the numbers
        context[name] = (np.bincount(context[name], acted) > 0).cumsum()[context[name]] - 1
    unfinished = Unfinished(*steps[:3], **context).part(rest) if rest.any() else None
    return steps.take(whole), {name: array[whole] for name, array in context.items()}, unfinished
