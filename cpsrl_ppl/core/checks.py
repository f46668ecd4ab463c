"""Argument checks and errors that several layers share."""

import numbers
import os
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


def first(faults: np.ndarray) -> tuple[int, ...] | None:
    """The index of the first true entry, if there is one."""
    if not faults.any():
        return None
    return tuple(int(i) for i in np.unravel_index(faults.argmax(), faults.shape))


def physical_memory() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else np.inf


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse work that needs more bytes than the machine has."""
    if size > (memory := physical_memory()):
        raise ValueError(
            f"{what} needs about {size / 1e9:,.0f} GB of memory, and this machine has {memory / 1e9:,.0f} GB: {remedy}"
        )
