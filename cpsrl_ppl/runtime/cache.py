"""Keeping compiled code on disk for the next process, in JAX's persistent cache.

JAX names an entry by a hash of the whole program, the compiler's version and options, and the processor's features, so
no entry can be stale. But it has one store for the whole process, which a user's own code would then share. So its
lookup of that store is replaced by one that gives ours, in just the threads that are inside one of our calls.
"""

import contextlib
import functools
import os
import tempfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import jax

MOST_BYTES = 2**29

_thread = threading.local()


@contextlib.contextmanager
def cached() -> Iterator[None]:
    """Within this, the calling thread uses our store, unless the user has given JAX a cache or turned it off."""
    from jax._src import compilation_cache, config

    if getattr(_thread, "is_ours", False) or compilation_cache.is_persistent_cache_enabled():
        yield
        return
    _replace_lookup()
    _thread.is_ours = True
    try:
        with config.persistent_cache_min_compile_time_secs(0):
            yield
    finally:
        _thread.is_ours = False


class Store:
    """A file for each entry. Each is written whole or not at all, and a folder that cannot be used is just empty."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._unpruned = folder, MOST_BYTES

    def get(self, key: str) -> bytes | None:
        entry = None
        with contextlib.suppress(OSError):
            entry = (self.folder / key).read_bytes()
            os.utime(self.folder / key)
        return entry

    def put(self, key: str, entry: bytes) -> None:
        with contextlib.suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            with tempfile.NamedTemporaryFile(dir=self.folder, delete_on_close=False) as scratch:
                scratch.write(entry)
                scratch.close()
                os.replace(scratch.name, self.folder / key)
            self._unpruned += len(entry)
            if self._unpruned > MOST_BYTES // 16:
                self._unpruned = 0
                self._prune()

    def _prune(self) -> None:
        """Remove the entries that were used longest ago."""
        total = 0
        for file in sorted(os.scandir(self.folder), key=lambda file: -file.stat().st_mtime):
            if (total := total + file.stat().st_size) > MOST_BYTES:
                os.unlink(file)


@functools.cache
def _store() -> Store | None:
    home = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))
    return Store(home / "cpsrl-ppl") if home.is_absolute() else None


@functools.cache
def _replace_lookup() -> None:
    from jax._src import compilation_cache

    def get_cache(backend: Any, users: Any = compilation_cache._get_cache) -> Any:
        is_ours = getattr(_thread, "is_ours", False) and jax.config.values["jax_enable_compilation_cache"]
        return users(backend) or (_store() if is_ours else None)

    compilation_cache._get_cache = get_cache
