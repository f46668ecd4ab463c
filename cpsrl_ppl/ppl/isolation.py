"""Running a user's prior apart from the rest of their process.

NumPyro keeps its handlers and its validation switch in global variables, and JAX caches its conversions of NumPy
arrays. Neither has a public way round that, so while a prior is traced, three of their names are replaced. Each
replacement acts only in the tracing thread, and passes other threads on to the original.
"""

import contextlib
import importlib
import threading
from collections import UserList
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
from numpyro.distributions import Distribution

_STACK_READERS = ("primitives", "handlers", "contrib.control_flow.scan", "contrib.control_flow.cond")
_ONE_AT_A_TIME = threading.RLock()


@contextlib.contextmanager
def isolated(masks: bool = True) -> Iterator[None]:
    """Within this, the calling thread has no NumPyro handlers or argument checks, and JAX copies its NumPy arrays."""
    thread = threading.get_ident()
    with _ONE_AT_A_TIME, _own_handlers(thread), _no_argument_checks(thread, masks), _copied_arrays(thread):
        yield


@contextlib.contextmanager
def _own_handlers(thread: int) -> Iterator[None]:
    """An empty stack of handlers, so that the prior's sites and anyone else's handlers never meet."""
    modules: list[Any] = [importlib.import_module(f"numpyro.{name}") for name in _STACK_READERS]
    shared = modules[0]._PYRO_STACK
    own: list[Any] = []

    class Stack(UserList):
        def __init__(self) -> None:
            pass

        @property
        def data(self) -> list[Any]:  # type: ignore[override]
            return own if threading.get_ident() == thread else shared

        def __getitem__(self, index: Any) -> Any:
            return self.data[index]

    with contextlib.ExitStack() as patches:
        for module in modules:
            patches.enter_context(mock.patch.object(module, "_PYRO_STACK", Stack()))
        yield


def _no_argument_checks(thread: int, masks: bool) -> Any:
    """NumPyro's one switch turns on two things: checks of arguments, and `masks` that make a density zero outside its
    support. We check arguments ourselves, with messages that name the site, and want the masks whatever the switch.
    """
    original = Distribution.__init__

    def init(self: Distribution, *arguments: Any, validate_args: bool | None = None, **options: Any) -> None:
        is_ours = validate_args is None and threading.get_ident() == thread
        original(self, *arguments, validate_args=False if is_ours else validate_args, **options)
        if is_ours:
            self._validate_args = masks

    return mock.patch.object(Distribution, "__init__", init)


def _copied_arrays(thread: int) -> Any:
    """Give JAX a copy of each NumPy array at the moment that the prior uses it.

    Later edits then cannot reach the program. A copy also avoids JAX's cache, which would hand our float64 trace
    the float32 conversion that a user's own code had made of the same array, and the other way round.
    """
    from jax._src import dtypes

    original = dtypes.canonicalize_value

    def convert(value: Any) -> Any:
        is_ours = type(value) is np.ndarray and threading.get_ident() == thread
        return original(value.copy() if is_ours else value)

    return mock.patch.object(dtypes, "canonicalize_value", convert)
