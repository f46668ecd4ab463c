"""Writing files so that a crash or a full disk never leaves half of one, and two processes never write the same."""

import contextlib
import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import filelock

FORMAT_VERSION = 2


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Give a scratch path that takes the place of `path`, all at once, if the block succeeds."""
    target = Path(path)
    scratch = target.with_name(f".{target.name}.{uuid.uuid4().hex}.partial")
    with _folder(target.parent):
        try:
            yield scratch
            with scratch.open("r+b") as written:
                os.fsync(written.fileno())
            scratch.replace(target)
        except OSError as error:
            if error.errno is None:
                raise
            raise OSError(error.errno, error.strerror, str(target)) from error  # and not the scratch file's name
        finally:
            scratch.unlink(missing_ok=True)


class InUseError(ValueError):
    """Another process or thread has reserved a path."""


@contextlib.contextmanager
def reserved(folder: Path, name: str = "") -> Iterator[None]:
    """Keep other processes and threads from reserving this folder, or the file `name` in it, until the block ends.

    The operating system lifts the lock if its process dies. The folder is made if need be, and is not left empty.
    """
    path, holder = folder / f".{name or 'cpsrl'}.lock", os.getpid()
    with _folder(folder), path.open("a") as marker:
        lock = filelock.FileLock(path, blocking=False, thread_local=False)
        with contextlib.suppress(filelock.Timeout):
            lock.acquire()
        try:
            # A holder deletes the lock file as it leaves, so check that the file we locked is still the one at `path`.
            if not (lock.is_locked and path.exists() and os.path.samestat(os.fstat(marker.fileno()), path.stat())):
                raise InUseError(f"{folder / name} is in use by another run: wait for that, or write elsewhere")
            try:
                yield
            finally:
                if os.getpid() == holder:  # and not a forked child that is leaving
                    with contextlib.suppress(OSError):
                        path.unlink()
        finally:
            lock.release()


def require_readable(path: str | os.PathLike[str], version: int) -> None:
    if version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format {version}, and this release reads up to {FORMAT_VERSION}: upgrade cpsrl-ppl"
        )


@contextlib.contextmanager
def _folder(path: Path) -> Iterator[None]:
    """Make a folder and its parents, and afterwards remove those of them that are new and still empty."""
    new = [folder for folder in (path, *path.parents) if not folder.exists()]
    try:
        path.mkdir(parents=True, exist_ok=True)
        yield
    finally:
        with contextlib.suppress(OSError):
            for folder in new:
                folder.rmdir()
