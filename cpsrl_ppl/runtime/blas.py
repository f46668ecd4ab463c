"""Holding BLAS to one thread, for work that makes many small products."""

import contextlib
import functools
import threading
from collections.abc import Iterator
from typing import Any

import threadpoolctl

_lock = threading.Lock()
_limits: list[Any] = []  # one for each block in progress. The first remembers the user's setting
_libraries = functools.cache(threadpoolctl.ThreadpoolController)


@contextlib.contextmanager
def single_threaded_blas() -> Iterator[None]:
    """After each small product, BLAS's other threads would spin for a while on cores that other work needs."""
    with _lock:
        _limits.append(_libraries().limit(limits=1, user_api="blas"))
    try:
        yield
    finally:
        with _lock:
            _limits.pop().restore_original_limits()
