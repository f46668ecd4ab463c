"""Playing a study on this machine: one run on each core, since compiled code releases Python's lock."""

import threading
from collections.abc import Callable
from concurrent.futures import CancelledError, ThreadPoolExecutor, as_completed

from ..core.runtime import cores
from .study import Outcome, Study, Task


def play_all(study: Study, report: Callable[[Task, int], None]) -> dict[Task, Outcome]:
    """`report` hears of each task's steps as they are played. An error or Ctrl-C stops every task."""
    stop = threading.Event()

    def play(task: Task) -> Outcome:
        def tell(steps: int) -> None:
            if stop.is_set():
                raise CancelledError
            report(task, steps)

        return study.play(task, tell)

    pool = ThreadPoolExecutor(cores())
    try:
        futures = {pool.submit(play, task): task for task in study.tasks}
        return {futures[future]: future.result() for future in as_completed(futures)}
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)
