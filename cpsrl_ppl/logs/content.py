"""Reading what happened in each row: its state, action, reward and next state, and the action's probability."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from ..runtime.checks import first_true_index
from ..runtime.parallel import at_once
from ..spec.domain import LARGEST_REWARD
from ..spec.endings import UNNAMED
from ..spec.labels import END, ONLY_STATE
from ..spec.steps import Steps
from .bins import Bins, binned, by_column, refuse_measurements
from .cells import Coded, flags, labels
from .numbers import numbers
from .table import Table


@dataclass(frozen=True)
class Content:
    steps: Steps  # with -1 for a blank label, and NaN for a blank reward
    probabilities: np.ndarray | None
    state_names: tuple[Hashable, ...]
    action_names: tuple[Hashable, ...]
    state_bins: dict[str, np.ndarray]

    @classmethod
    def of(cls, table: Table, bins: Bins, decimal: str | None, exact: bool) -> Self:
        bins, edges = by_column(table, bins), {}
        # Each part of the state shares its labels with the same part of the next state.
        parts = list(zip(*(table.columns[role] for role in ("state", "next_state") if role in table), strict=True))
        numeric = [table[role] for role in ("reward", "probability") if role in table]
        numeric += [column for part in (*parts, [table["action"]]) if part[0].name in bins for column in part]
        values = dict(zip((column.name for column in numeric), numbers(table, numeric, decimal), strict=True))

        def coded(*columns: pd.Series) -> Coded:
            name = columns[0].name
            if name in bins:
                result, edges[name] = binned(table, columns, [values[column.name] for column in columns], bins[name])
                return result
            result = labels(table, columns, exact)
            if not exact:
                refuse_measurements(columns[0], result)
            return result

        (state_names, (states, *given)), (action_names, (actions,)) = at_once(
            lambda: _joined([coded(*part) for part in parts], len(table)), lambda: coded(table["action"])
        )
        if END in state_names:
            raise ValueError(f"the state label {END!r} is reserved: leave next_state blank, and set terminated")
        rewards = values[table["reward"].name]
        if bad := first_true_index((rewards > LARGEST_REWARD) | (rewards < -LARGEST_REWARD)):
            raise table.error(bad[0], table["reward"], f"{rewards[bad]} is too large: the limit is {LARGEST_REWARD:g}")
        next_states = given[0] if given else np.full(len(table), UNNAMED, np.int32)
        ends = flags(table, table["terminated"]) if "terminated" in table else np.zeros(len(table), bool)
        return cls(
            Steps(states, actions, rewards, next_states, ends),
            values[table["probability"].name] if "probability" in table else None,
            state_names,
            action_names,
            {part[0].name: edges[part[0].name] for part in parts if part[0].name in edges},
        )


def _joined(parts: list[Coded], rows: int) -> Coded:
    """One label for each combination of the parts that occurs. It is blank if any part is."""
    if len(parts) < 2:
        return parts[0] if parts else Coded((ONLY_STATE,), [np.zeros(rows, np.int32)])
    codes = np.array([np.concatenate(part.columns) for part in parts])
    whole = (codes >= 0).all(0)
    codes, keys = codes[:, whole], np.zeros(np.count_nonzero(whole), np.int64)
    for part, each in zip(parts, codes, strict=True):
        _, examples, keys = np.unique(keys * len(part.names) + each, return_index=True, return_inverse=True)
    joined = np.full(len(whole), -1, np.int32)
    joined[whole] = keys
    names = zip(
        *([part.names[i] for i in each[examples]] for part, each in zip(parts, codes, strict=True)), strict=True
    )
    return Coded(tuple(names), np.split(joined, len(parts[0].columns)))
