"""Priors and environments as they are named on the command line."""

import contextlib
import functools
import runpy
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .. import envs
from ..ppl.tracing import PriorFunction, explained
from ..priors.fitted import Fitted
from ..runtime.arrays import with_float64
from ..runtime.extras import require
from ..spec.mdp import MDP


def is_file(name: str) -> bool:
    return name.endswith(".py") or ".py:" in name


def load_prior(name: str) -> PriorFunction:
    """The function in `path/to/file.py[:function]`, whose own errors then name their line."""
    path, function = _load(name, "prior")
    if not callable(function):
        raise TypeError(f"{name} is a {type(function).__name__}, not a function")
    if isinstance(function, Fitted):  # one of ours, which a wrapper would hide
        return function

    @functools.wraps(function)
    def prior() -> MDP:
        with _blaming(path):
            return function()

    return prior


def load_env(name: str) -> tuple[MDP, int | None]:
    """An MDP, and its own episode length if it has one.

    The name is `river_swim[:size]` or another of `cp.envs`, `path/to/file.py[:name]`, or a Gymnasium id.
    """
    if is_file(name):
        path, env = _load(name, "env")
        with _blaming(path):
            env = env() if callable(env) else env
        if not isinstance(env, MDP):
            raise TypeError(f"{name} gives a {type(env).__name__}, not a cp.MDP")
        return env, None
    kind, _, size = name.partition(":")
    if (kind := kind.replace("-", "_").lower()) in envs.__all__:
        if size and not size.isdecimal():
            raise ValueError(f"the size in {name!r} must be a whole number")
        return getattr(envs, kind)(*([int(size)] if size else [])), None
    try:
        return MDP.from_gymnasium(name), require("gymnasium", extra="gymnasium").spec(name).max_episode_steps
    except (ValueError, ImportError) as error:
        raise ValueError(f"--env is not one of {', '.join(envs.__all__)} or a .py file, and {error}") from None


@with_float64
def _load(name: str, default: str) -> tuple[Path, Any]:
    file, attribute = (name, default) if name.endswith(".py") else name.rsplit(":", 1)
    path = Path(file).resolve()
    if not path.is_file():
        raise FileNotFoundError(f"{file} does not exist")
    sys.path.append(str(path.parent))  # last, so that a file such as queue.py hides no standard module
    with _blaming(path):
        names = runpy.run_path(str(path))
    if attribute not in names:
        raise ValueError(f"{file} defines no {attribute!r}: name what to use as {file}:NAME")
    return path, names[attribute]


@contextlib.contextmanager
def _blaming(path: Path) -> Iterator[None]:
    """Turn an error in a user's file into one message with its line."""
    try:
        yield
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == str(path)]
        where = f"{path.name}, line {lines[-1]}" if lines else path.name
        raise ValueError(f"{where}: {explained(error)}") from error
