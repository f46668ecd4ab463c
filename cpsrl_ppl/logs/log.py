"""Reading a table of steps into a `Log`."""

import numpy as np

from ..runtime.checks import first_true_index
from ..runtime.parallel import at_once
from ..spec.domain import LARGEST_REWARD
from ..spec.experience import Experience
from ..spec.labels import END
from ..spec.log import Log
from ..spec.steps import Steps
from . import cells
from .table import Names, Source, read_table


def read_steps(
    source: Source, columns: Names | None = None, decimal: str | None = None, exact_labels: bool = False
) -> Log:
    table = read_table(source, {} if columns is None else columns)
    rewards, (state_names, (states, next_states)), (action_names, (actions,)) = at_once(
        lambda: cells.numbers(table, "reward", decimal),
        lambda: cells.labels(table, ("state", "next_state"), exact_labels),
        lambda: cells.labels(table, ("action",), exact_labels),
    )
    ends = cells.flags(table, "terminated") if "terminated" in table.columns else np.zeros(len(states), bool)
    blanks = {"state": states < 0, "action": actions < 0, "reward": np.isnan(rewards)}
    blanks["next_state"] = (next_states < 0) & ~ends
    empty = np.logical_and.reduce(list(blanks.values()))
    if empty.all():
        raise ValueError("the log has column names but no steps")
    if faults := [(bad[0], role) for role, blank in blanks.items() if (bad := first_true_index(blank & ~empty))]:
        row, role = min(faults, key=lambda fault: fault[0])
        held = ", ".join(repr(str(column.iloc[row])) for column in table.columns.values())
        raise table.error(row, role, f"the value is missing. Each row must be a step, and this one holds {held}")
    if bad := first_true_index((rewards > LARGEST_REWARD) | (rewards < -LARGEST_REWARD)):
        raise table.error(bad[0], "reward", f"{rewards[bad]} is too large: the limit is {LARGEST_REWARD:g}")
    if END in state_names:
        raise ValueError(f"the state label {END!r} is reserved: leave next_state blank, and set terminated")
    steps = Steps(states, actions, rewards, next_states, ends)
    return Log.of(steps.take(~empty) if empty.any() else steps, state_names, action_names)


def read_log(
    source: Source, columns: Names | None = None, *, decimal: str | None = None, exact_labels: bool = False
) -> Experience:
    """Read steps from a CSV or Parquet file, or a DataFrame.

    The columns are `state`, `action`, `reward`, `next_state` and, optionally, `terminated`. States and actions may
    be any labels: a prior's names decide their indices, and without names they must be the indices.

    Args:
        columns: the log's own names for some of those, such as `{"state": "obs"}`. None ignores `terminated`.
        decimal: `"."` or `","`, needed only where a reward such as 1,234 could be read either way.
        exact_labels: accept labels in a CSV file that differ only in letter case, width or a final full stop.
    """
    return read_steps(source, columns, decimal, exact_labels).numbered().experience()
