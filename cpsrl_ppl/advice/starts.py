"""Where play starts, and where it ends. Neither is ever read from the order of the rows."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from ..spec.labels import END
from ..spec.log import Log, tally
from ..spec.steps import Steps
from .rows import Rows

ARRIVALS = 5  # entries without an exit that it takes to call a state terminal, or to doubt what follows it


class Starts(NamedTuple):
    """Observed starts, with how many each counts for."""

    states: np.ndarray
    counts: np.ndarray
    units: np.ndarray | None
    source: str  # a sentence for every output
    is_sample: bool = True  # and not a distribution that was given

    @classmethod
    def given(cls, initial: np.ndarray, source: str) -> "Starts":
        return cls(np.arange(len(initial)), initial, None, source, False)

    def distribution(self, states: int) -> np.ndarray:
        return np.bincount(self.states, self.counts, states) / self.counts.sum()


def starts_of(log: Log) -> Starts:
    """From the units; or else from what the flow of steps proves; or else the frequencies of the states."""
    parts = [(log.steps.states, log), *([(log.unfinished.states, log.unfinished)] if log.unfinished else [])]
    if log.first is not None and log.first.any():
        states = np.concatenate([states[part.first] for states, part in parts])
        units = None if log.units is None else np.concatenate([np.asarray(part.units)[part.first] for _, part in parts])
        source = "where the log's units began" if len(states) > 1 else "in the state in which the log began"
        source = "in each state as often as the log's rows did" if log.first.all() and not log.unfinished else source
        return Starts(states, np.ones(len(states)), units, f"Play starts {source}.")
    rows = Rows.of(log)
    if (units := rows.finished.units) is not None:
        return _of_unordered_units(rows.finished, units, log.terminal)
    surplus = _surplus(rows.finished) * ~log.terminal
    sources = np.flatnonzero(surplus > 0)
    if len(sources) and _reachable(rows, sources)[rows.states].all():
        is_start_page = len(sources) == 1 and sources[0] not in rows.next_states
        if is_start_page or (surplus >= 0).all():
            source = (
                "in the one state that no step leads to" if is_start_page else "where it must, if each episode ended"
            )
            return Starts(sources, 1.0 * surplus[sources], None, f"The log names no units. Play starts {source}.")
    source = (
        "The log does not show where play starts, so each state counts as often as it occurs. "
        "Name the unit and time columns, or give the initial state, to change that."
    )
    return Starts(np.arange(log.shape[0]), 1.0 * rows.visits.sum(-1), None, source)


def _of_unordered_units(rows: Rows, units: np.ndarray, terminal: np.ndarray) -> Starts:
    """A unit began in a state that it left more often than it entered.

    One that came full circle began in one of its states, which are weighted by how often others began there.
    """
    S, shape = len(terminal), (units.max() + 1, len(terminal))
    left, entered = (tally(units, x, shape) for x in (rows.states, rows.next_states))
    began = (left - entered).maximum(0)
    weights = (left > 0) * (began.sum(0) + 1 / S) * (began.sum(1) == 0)[:, None]
    starts = sparse.coo_array(began + weights / weights.sum(1).clip(1 / S)[:, None])
    source = "Play starts where the log's units began. With no time column, that was worked out from their moves."
    return Starts(starts.col, starts.data, starts.row, source)


def with_evident_endings(log: Log) -> Log:
    """For a log that does not mark endings: with the states that it often enters and never leaves as terminal.

    Arrivals do not count if the log's own end could explain why nothing follows them.
    """
    rows = Rows.of(log).finished
    after, is_dead_end = log.steps.next_states, ~rows.visits.any(-1)
    if log.marks_endings or not is_dead_end.any():
        return log
    if log.episodes is not None:
        lengths = np.bincount(log.episodes)
        had_time = lengths[log.episodes] < lengths.max()
        had_time &= log.times is None or log.times < log.times.max()
    else:  # near the cut-off, the log also stops after a good part of the arrivals in the state before
        had_time = (-_surplus(rows) < rows.visits.sum(-1) / 2)[log.steps.states]
    terminal, last = is_dead_end & (np.bincount(after, had_time, log.shape[0]) >= ARRIVALS), log.unfinished
    if not last or not last.rewards[final := terminal[last.states]].any():
        return replace(log, terminal=terminal)
    # A panel's rows in those states pay something, so play ends only after them.
    ending, terminal[last.states] = last.part(final), False
    more = ending.states, ending.actions, ending.rewards, np.full(len(ending), len(terminal))
    context: dict[str, Any] = {name: np.append(own, getattr(ending, name)) for name, own in log.context().items()}
    return replace(
        log,
        steps=Steps(*map(np.append, log.steps[:4], more)),
        state_names=(*log.state_names, END),
        terminal=np.append(terminal, True),
        unfinished=last.part(~final) or None,
        **context,
    )


def _surplus(rows: Rows) -> np.ndarray:
    """How many more times each state was left than entered."""
    return rows.visits.sum(-1) - np.bincount(rows.next_states, minlength=rows.shape[0])


def _reachable(rows: Rows, sources: np.ndarray) -> np.ndarray:
    """The states to which logged moves lead from any of the sources."""
    return np.isfinite(dijkstra(rows.moves(), indices=sources, unweighted=True, min_only=True))
