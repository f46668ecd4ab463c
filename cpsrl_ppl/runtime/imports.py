"""Working with a library without importing it before it is needed."""

import contextlib
import gc
import importlib.util
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextlib.contextmanager
def garbage_uncollected() -> Iterator[None]:
    """Importing and tracing make many lasting objects, among which Python would search for garbage again and again."""
    with contextlib.ExitStack() as stack:
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        yield


def is_instance(value: Any, library: str, name: str) -> bool:
    """`isinstance` for a library's class. Nothing is one unless the library has been imported."""
    return isinstance(value, getattr(sys.modules.get(library), name, ()))


def after_import(library: str, action: Callable[[], None]) -> None:
    """Call `action` as soon as anyone has imported the library."""
    if library in sys.modules:
        action()
    else:
        sys.meta_path.insert(0, _Watch(library, action))


class _Watch:
    """A finder that lets the others find the library, and adds the action to its loader."""

    def __init__(self, library: str, action: Callable[[], None]) -> None:
        self.library, self.action, self.is_searching = library, action, False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name != self.library or self.is_searching:
            return None
        self.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.is_searching = False
        if spec:
            execute = spec.loader.exec_module

            def execute_and_act(module: ModuleType) -> None:
                execute(module)
                if module.__name__ == self.library:  # a loader may serve other modules too
                    self.action()

            spec.loader.exec_module = execute_and_act
        return spec
