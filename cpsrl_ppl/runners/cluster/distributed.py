"""Playing a study on a Ray cluster. A task's result depends only on the study, so any worker can retry it."""

import functools
import pickle
from collections import deque
from collections.abc import Callable
from typing import Any

from ...runtime.arrays import with_float64
from ...runtime.extras import require
from ...runtime.version import versions
from ..sweep import local
from ..sweep.journal import Journal
from ..sweep.study import Study
from ..sweep.tasks import Paused, Task
from .connection import connect, own_errors, packed

_RETRIES = 10  # of a task whose worker is lost


def play_all(study: Study, journal: Journal, report: Callable[[Task, int], None], cluster: str) -> None:
    """Play the remaining tasks on workers in time slices, saving each here. Ctrl-C loses the slices in progress."""
    if not (waiting := deque(journal.remaining)):
        return
    payload = versions(), packed(study)
    ray = connect(cluster)
    shared, play = [ray.put(payload)], ray.remote(num_cpus=1, max_retries=_RETRIES)(_play_slice)
    running: dict[Any, tuple[Task, int]] = {}

    def submit(task: Task, paused: Paused | None) -> None:
        running[play.remote(shared, task, pickle.dumps(paused), local.TIME_SLICE)] = task, paused.step if paused else 0

    try:
        while (waiting or running) and not journal.is_hopeless:
            while waiting and len(running) <= 2 * ray.cluster_resources().get("CPU", 0):
                submit(task := waiting.popleft(), journal.paused(task))
            for done in ray.wait(list(running), timeout=1)[0]:
                task, before = running.pop(done)
                with own_errors():
                    result = pickle.loads(ray.get(done))
                journal.keep(task, result)
                report(task, (result.step if isinstance(result, Paused) else study.steps) - before)
                if isinstance(result, Paused):
                    submit(task, result)
    finally:
        for unwanted in running:
            ray.cancel(unwanted)


def _play_slice(shared: list[Any], task: Task, paused: bytes, seconds: float) -> bytes:
    """On a worker, play one slice. It travels pickled, or Ray would give read-only views of its shared memory."""
    return pickle.dumps(local.play_slice(_study(shared[0]), task, pickle.loads(paused), seconds, lambda _: 1))


@functools.lru_cache(maxsize=2)
@with_float64
def _study(reference: Any) -> Study:
    theirs, payload = require("ray", extra="ray").get(reference)
    if theirs != versions():
        raise ValueError(f"a worker has {versions()}, and would give other results than {theirs}: install the same")
    return pickle.loads(payload)
