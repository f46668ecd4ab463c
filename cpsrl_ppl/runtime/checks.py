"""Argument checks and errors that several layers share."""

import numbers
from typing import Any

import numpy as np


class ConvergenceError(RuntimeError):
    """A solver or sampler did not reach an answer that can be trusted."""


def whole_number(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, not {value!r}")
    if int(value) < least:
        raise ValueError(f"{name} must be at least {least}, not {value}")
    return int(value)


def first_true_index(faults: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first true entry, if there is one."""
    if not np.count_nonzero(faults):  # faster than `any` on the short arrays of a live report
        return None
    return tuple(int(i) for i in np.unravel_index(faults.argmax(), faults.shape))
