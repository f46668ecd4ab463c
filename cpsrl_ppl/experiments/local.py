"""Playing a study on this machine: one run on each core, since compiled code releases Python's lock."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed, wait

from ..core.runtime import cores
from .journal import Journal
from .study import Outcome, Paused, Study, Task

TURN = 30.0  # the seconds that a task plays before it is kept and goes on


def turn(
    study: Study, task: Task, paused: Paused | None, seconds: float, go_on: Callable[[int], bool]
) -> Outcome | Paused:
    end = time.monotonic() + seconds
    return study.play(task, paused, lambda steps: go_on(steps) and time.monotonic() < end)


def play_all(study: Study, journal: Journal, report: Callable[[Task, int], None]) -> None:
    """`report` hears of each task's steps as they are played. An error or Ctrl-C pauses every task."""
    stop = threading.Event()

    def play(task: Task) -> None:
        def go_on(steps: int) -> bool:
            report(task, steps)
            return not stop.is_set()

        try:
            result: Outcome | Paused | None = journal.paused(task)
            while not (isinstance(result, Outcome) or stop.is_set()):
                result = turn(study, task, result, TURN, go_on)
                journal.keep(task, result)
        except BaseException:
            stop.set()  # before this thread takes up another task
            raise

    pool, futures = ThreadPoolExecutor(cores()), []
    try:
        for task in journal.remaining:
            futures.append(pool.submit(play, task))
        for future in as_completed(futures):
            future.result()
    finally:
        stop.set()
        # A second Ctrl-C within `Thread.join` would make Python exit without that thread, and so without its work.
        pool.shutdown(wait=False, cancel_futures=True)
        wait([future for future in futures if not future.cancelled()])
