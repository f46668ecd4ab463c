"""What the benchmarks share."""

import os
import resource
import runpy
import tempfile
import time
from pathlib import Path

# A first call must compile, so each benchmark starts with an empty cache. Matplotlib keeps its list of fonts.
_cache = tempfile.TemporaryDirectory()
os.environ.setdefault("MPLCONFIGDIR", str(Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache"), "matplotlib")))
os.environ["XDG_CACHE_HOME"] = _cache.name
os.environ.pop("JAX_COMPILATION_CACHE_DIR", None)


def seconds(function, repeats=1):
    """The best wall time of a few calls."""
    best = float("inf")
    for _ in range(repeats):
        start = time.perf_counter()
        function()
        best = min(best, time.perf_counter() - start)
    return best


def cold_and_warm(function, repeats=2):
    return seconds(function), seconds(function, repeats)


def peak_megabytes():
    """Of this process so far, on Linux."""
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def table(*columns):
    print("\n| " + " | ".join(columns) + " |\n" + "|---" * len(columns) + "|")


def row(*cells):
    print("| " + " | ".join(map(_text, cells)) + " |", flush=True)


def gallery(name):
    return runpy.run_path(str(Path(__file__).parents[1] / "models" / f"{name}.py"))


def _text(cell):
    if not isinstance(cell, float):
        return str(cell)
    return f"{cell:,.0f}" if cell >= 100 else f"{cell:.3g}"
