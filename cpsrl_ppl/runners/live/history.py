"""Reading a record back: as steps to learn from, and as a table for users."""

import itertools
import threading
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from ...inference.prior import CompiledPrior
from ...spec.endings import UNNAMED
from ...spec.steps import Steps, validate
from ...storage.record import Record, Rows
from .labels import Labels, Vocabulary

_PAGE = 2048  # rows that are read while decisions wait
_REPORTS = 'SELECT number, decision, "group", state, action, reward, next_state, terminated FROM reports'
_DECISIONS = """
SELECT id, d.time, agent, episode, step, d."group", d.state, d.action, reward, next_state, terminated, truncated,
    probability, version
FROM decisions d LEFT JOIN reports ON decision = id"""
_COLUMNS = "id time unit episode step group state action reward next_state terminated truncated probability version"


class Reader:
    """Turns labelled steps into ones that a prior can learn from."""

    def __init__(self, prior: CompiledPrior, restarts: bool) -> None:
        self.prior, self.restarts, self.words = prior, restarts, Vocabulary(prior.space)

    def steps(self, source: str, *columns: Sequence[Any]) -> Steps:
        """From groups, states, actions, rewards, next states and endings. Idle steps are left out."""
        groups, states, actions, rewards, next_states, terminated = columns
        words, space = self.words, self.prior.space
        named = iter(words.states.indices([label for label in next_states if label is not None]))
        after = [UNNAMED if label is None else next(named) for label in next_states]
        indices = np.array([words.states.indices(states), words.actions.indices(actions), after], np.int64)
        if words.groups:
            offsets = space.member_shape[0] * np.array(words.group_indices(groups), np.int64)
            indices[::2] += offsets * (indices[::2] != UNNAMED)
        ended = np.array(terminated, bool) if any(terminated) else None
        steps = Steps(indices[0], indices[1], np.array(rewards, float), indices[2], ended)
        return validate(steps, space, source, self.prior.domain, self.restarts)[0]

    def replay(self, record: Record, lock: threading.RLock, most: int | None) -> Iterator[tuple[Steps, Any, Any]]:
        """The first reports to have arrived, a page at a time: their valid steps, and the ids and rewards of all."""
        reports = itertools.chain.from_iterable(_pages(record, lock, _REPORTS, "number"))
        for page in itertools.batched(itertools.islice(reports, most), _PAGE):
            _, ids, *columns = zip(*page, strict=True)
            try:
                yield self.steps("it holds", *columns), ids, columns[3]
            except ValueError as error:
                raise ValueError(f"{record.name} does not fit this prior: {error}") from None

    def table(self, record: Record, lock: threading.RLock) -> pd.DataFrame:
        """A row for each decision that has a report, in the order in which they were made."""
        words = self.words
        with lock:
            endings = [each for (each,) in record.read("SELECT decision FROM endings WHERE decision NOT NULL")]
        pages = [pd.DataFrame(page, columns=_COLUMNS.split()) for page in _pages(record, lock, _DECISIONS, "id")]
        table = pd.concat(pages or [pd.DataFrame(columns=_COLUMNS.split())], ignore_index=True)
        table = _split_at_late_endings(table, table["id"].isin(endings))
        resting = np.array(words.states.texts)[self.prior.space.member.terminal]
        table = table[table["reward"].notna() & ~table["state"].isin(resting)].reset_index(drop=True)
        table = table.astype({"reward": float, "probability": float, "terminated": bool, "truncated": bool})
        labels = {"state": words.states, "action": words.actions, "next_state": words.states, "group": words.groups}
        named = {name: _named(table[name], own) for name, own in labels.items() if own}
        table = table.assign(time=pd.to_datetime(table["time"], unit="s", utc=True), **named)
        return table if words.groups else table.drop(columns="group")


def _pages(record: Record, lock: threading.RLock, query: str, key: str) -> Iterator[Rows]:
    last = 0
    while True:
        with lock:
            page = record.read(f"{query} WHERE {key} > ? ORDER BY {key} LIMIT {_PAGE}", last)
        if page:
            yield page
            last = page[-1][0]
        if len(page) < _PAGE:
            return


def _split_at_late_endings(table: pd.DataFrame, ends: pd.Series) -> pd.DataFrame:
    """Decisions that were made after an ending, but before its report came, belong to the next episode."""
    earlier_endings = ends.groupby(table["episode"]).cumsum() - ends
    episodes = table["id"].groupby([table["episode"], earlier_endings])
    return table.assign(episode=episodes.transform("first"), step=episodes.cumcount())


def _named(texts: pd.Series, labels: Labels) -> pd.Series:
    """The prior's own labels. A blank next state stays blank, without turning whole numbers into floats."""
    names = {text: labels.names[labels.index(text)] for text in texts.dropna().unique()}
    column = pd.Series([names.get(text) for text in texts], dtype=object)
    return column if texts.isna().any() else column.infer_objects()
