"""Playing a study on this machine: a run on each core, and the idle cores shared among the last few runs."""

import contextlib
import importlib
import math
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import ThreadPoolExecutor, as_completed, wait

from ...runtime.arrays import on_cpu, with_float64
from ...runtime.checks import ConvergenceError
from ...runtime.imports import garbage_uncollected
from ...runtime.limits import cores
from . import batches
from .journal import Journal
from .study import Study
from .tasks import Failure, Outcome, Paused, Task

TIME_SLICE = 30.0  # the seconds that a task plays between saves

_played: set[Hashable] = set()  # kinds of study, whose loops this process has probably compiled


def play_slice(
    study: Study, task: Task, paused: Paused | None, seconds: float, on_progress: Callable[[int], int]
) -> Outcome | Paused | Failure:
    end = time.monotonic() + seconds
    try:
        return study.play(task, paused, lambda steps: on_progress(steps) * (time.monotonic() < end))
    except (ConvergenceError, ValueError) as error:
        return Failure(ValueError if isinstance(error, ValueError) else ConvergenceError, str(error))


def _compile_ahead(study: Study) -> None:
    """While the first tasks draw and solve their true MDPs. XLA compiles without Python's lock, so Python goes on."""
    with garbage_uncollected(), ThreadPoolExecutor(1) as compiler:
        with contextlib.suppress(ValueError):  # a task will meet the same error, and report it as its own
            if lowered := study.lowered():
                compiler.submit(with_float64(lowered.compile))
        importlib.import_module("xarray")  # for the result


def play_all(study: Study, journal: Journal, report: Callable[[Task, int], None]) -> None:
    """`report` hears of each task's steps as they are played. Ctrl-C or a fault pauses every task."""
    if not on_cpu():
        batches.play_all(study, journal, report, TIME_SLICE)
    stop = threading.Event()

    def play(task: Task) -> None:
        def on_progress(steps: int) -> int:
            report(task, steps)
            return (
                0
                if stop.is_set()
                else math.ceil(cores() / (study.runs - len(journal.outcomes) - len(journal.failures)))
            )

        try:
            result: Outcome | Paused | Failure | None = journal.paused(task)
            while not (isinstance(result, Outcome | Failure) or stop.is_set() or journal.is_hopeless):
                result = play_slice(study, task, result, TIME_SLICE, on_progress)
                journal.keep(task, result)
        except BaseException:
            stop.set()  # before this thread takes up another task
            raise

    pool, futures = ThreadPoolExecutor(cores()), []
    try:
        for task in journal.remaining:
            futures.append(pool.submit(play, task))
        if futures and (kind := (study.protocol, study.prior.space.shape)) not in _played:
            _played.add(kind)
            _compile_ahead(study)
        for future in as_completed(futures):
            future.result()
    finally:
        stop.set()
        # We wait for the futures and not for the threads. If a second Ctrl-C interrupted `Thread.join`, Python would
        # take that thread for finished, and exit before it had saved its work.
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if not future.cancelled()])
