"""Reading a vector environment's `info`, which is a dict of columns or a list of dicts."""

from typing import Any

import numpy as np

from .numbering import Numbering


def entries(info: Any, name: str) -> dict[int, Any]:
    """By the number of each environment that gave this entry."""
    if not isinstance(info, dict):
        return {i: own[name] for i, own in enumerate(info) if name in own}
    if name not in info:
        return {}
    if isinstance(column := info[name], dict):
        raise ValueError(f"info[{name!r}] is a dict, where train needs one value for each environment")
    given = info.get(f"_{name}", np.ones(len(column), bool))
    return {i: column[i] for i in np.flatnonzero(given).tolist()}


def masks_of(
    info: Any, actions: Numbering, count: int, earlier: np.ndarray | None = None, renewed: np.ndarray | None = None
) -> np.ndarray | None:
    """Flags `[environments, actions]` from `action_mask`, or from a list of `admissible_actions`, if there are any.

    After a reset of only the `renewed` environments, the others keep their `earlier` ones.
    """
    flags, lists = entries(info, "action_mask"), entries(info, "admissible_actions")
    if not flags and not lists and earlier is None:
        return None
    masks = np.ones((count, actions.size), bool)
    for i, listed in lists.items():
        masks[i] = np.isin(np.arange(actions.size), actions.indices(listed))
    for i, mask in flags.items():
        masks[i] = actions.flags(mask)
    return masks if earlier is None or renewed is None else np.where(renewed[:, None], masks, earlier)
