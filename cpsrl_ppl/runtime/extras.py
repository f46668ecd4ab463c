"""Optional dependencies."""

import importlib
from typing import Any


def require(module: str, *, extra: str) -> Any:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'this needs {module}: run `pip install ".[{extra}]"` in a clone of cpsrl-ppl'
        ) from error
