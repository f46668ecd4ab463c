"""Playing a study on a Ray cluster. A task's result depends only on the study, so it can be played anywhere, twice."""

import functools
import pickle
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from ..core.cluster import connect, own_errors, packed
from ..core.extras import require
from ..core.runtime import x64
from ..core.version import versions
from ..drivers.identity import difference, fingerprint
from ..inference.prior import analyse
from . import local
from .journal import Journal
from .study import Paused, Study, Task

_RETRIES = 10  # of a task whose worker is lost


def play_all(study: Study, journal: Journal, report: Callable[[Task, int], None], cluster: str, inference: str) -> None:
    """Tasks come back after each turn, so only this process needs a disk. Ctrl-C loses the turns in progress."""
    if not (waiting := deque(journal.remaining)):
        return
    bare = replace(study, prior=None)  # type: ignore[arg-type]
    parcel = versions(), packed((bare, study.prior.function, inference, fingerprint(study.prior)))
    ray = connect(cluster)
    shared, play = [ray.put(parcel)], ray.remote(num_cpus=1, max_retries=_RETRIES)(_turn)
    running: dict[Any, tuple[Task, int]] = {}

    def submit(task: Task, paused: Paused | None) -> None:
        running[play.remote(shared, task, pickle.dumps(paused), local.TURN)] = task, paused.step if paused else 0

    try:
        while waiting or running:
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


def _turn(shared: list[Any], task: Task, paused: bytes, seconds: float) -> bytes:
    """Bytes travel, because Ray would lend out arrays that are read-only and pin its store."""
    return pickle.dumps(local.turn(_study(shared[0]), task, pickle.loads(paused), seconds, lambda _: 1))


@functools.lru_cache(maxsize=2)
@x64
def _study(reference: Any) -> Study:
    theirs, parcel = require("ray", extra="ray").get(reference)
    if theirs != versions():
        raise ValueError(f"a worker has {versions()}, and would give other results than {theirs}: install the same")
    study, function, inference, expected = pickle.loads(parcel)
    prior = analyse(function, inference)
    if part := difference(fingerprint(prior), expected):
        raise ValueError(f"on a worker the prior differs in its {part}: it must give the same model on every call")
    return replace(study, prior=prior)
