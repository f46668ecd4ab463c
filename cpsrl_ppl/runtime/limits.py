"""The cores and memory that this process may use: the machine's, or less inside a container or by the user's cap."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

CORES_VARIABLE = "CPSRL_CORES"

# Linux describes a container's limits in "control groups", of version 1 or 2.
_MEMBERSHIP, _CGROUPS = Path("/proc/self/cgroup"), Path("/sys/fs/cgroup")


def cores() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    cap = os.environ.get(CORES_VARIABLE) or str(available)
    if not cap.isdecimal() or int(cap) < 1:
        raise ValueError(f"{CORES_VARIABLE} must be a whole number of at least 1, not {cap!r}")
    return min(available, int(cap), *_container_cores())


def cap_threads() -> None:
    """Tell XLA how many threads it may use. It reads that once, at JAX's first computation."""
    if cores() < (os.cpu_count() or 1):
        os.environ.setdefault("PJRT_NPROC", str(cores()))


@functools.cache
def memory() -> float:
    """In bytes."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else math.inf
    limits = [*_read("", "memory.max"), *_read("memory", "memory.limit_in_bytes")]
    return min([physical, *(int(limit) for limit in limits if limit != "max")])


def require_memory(size: float, what: str, remedy: str) -> None:
    """Refuse work that needs more bytes than the process may have. Call it before allocating them."""
    if size > memory():
        raise ValueError(
            f"{what} needs about {size / 1e9:,.1f} GB of memory, and {memory() / 1e9:,.1f} GB is the most that this "
            f"machine or container has: {remedy}"
        )


@functools.cache
def _container_cores() -> list[int]:
    """Each limit is a quota of CPU time in a period. A quota of "max" or -1 is no limit."""
    limits = [tuple(text.split()) for text in _read("", "cpu.max")]
    limits += zip(_read("cpu", "cpu.cfs_quota_us"), _read("cpu", "cpu.cfs_period_us"), strict=True)
    return [math.ceil(int(quota) / int(period)) for quota, period in limits if quota.isdecimal()]


def _read(controller: str, name: str) -> Iterator[str]:
    """The setting of this process's group and of each group above it. Version 2's only controller has no name."""
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            files = (_CGROUPS / controller / folder / name for folder in (own, *own.parents))
            yield from (file.read_text().strip() for file in files if file.is_file())
