"""Playing a study on this machine: one run on each core, since compiled code releases Python's lock."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, as_completed

from ..core.runtime import cores
from .journal import TURN, Journal
from .study import Outcome, Paused, Study, Task


def play_all(study: Study, journal: Journal, report: Callable[[Task, int], None]) -> None:
    """`report` hears of each task's steps as they are played. An error or Ctrl-C pauses every task."""
    stop = threading.Event()

    def turn(task: Task, paused: Paused | None) -> Outcome | Paused:
        end = time.monotonic() + TURN

        def go_on(steps: int) -> bool:
            report(task, steps)
            return not stop.is_set() and time.monotonic() < end

        result = study.play(task, paused, go_on)
        journal.keep(task, result)
        return result

    def play(task: Task) -> None:
        try:
            result: Outcome | Paused | None = journal.paused(task)
            while not (isinstance(result, Outcome) or stop.is_set()):
                result = turn(task, result)
        except BaseException:
            stop.set()  # before this thread takes up another task
            raise

    pool = ThreadPoolExecutor(cores())
    try:
        for future in as_completed([pool.submit(play, task) for task in journal.remaining]):
            future.result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
