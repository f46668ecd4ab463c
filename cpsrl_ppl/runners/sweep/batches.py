"""Playing a study's runs in batches, on a GPU, where one run would leave most of the device idle."""

import itertools
import math
import time
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from ...runtime.checks import ConvergenceError
from ...runtime.limits import memory
from ...runtime.parallel import CELL_BYTES, device_memory
from ...team.config import TeamConfig
from ...team.sharing.base import Instant
from ..compiled.batch import Batch
from .journal import Journal
from .study import Study
from .tasks import Playing, Task

_ENOUGH_CELLS = 2**27  # drawn at once: with this many, starting a kernel should take far less time than running it


def play_all(study: Study, journal: Journal, report: Callable[[Task, int], None], seconds: float) -> None:
    """Play the tasks that can be batched, saving them after each so many `seconds`.

    Any that fails is left unfinished, like those that cannot be batched. Playing it alone will then say why.
    """
    for label in study.strategies:
        size, width = _shape(study, config := study.config_of(label))
        if size > 1 and _replan_together(study, config):
            for tasks in itertools.batched((task for task in journal.remaining if task.strategy == label), size):
                for members in _alike(study, journal, tasks):
                    _play(
                        Batch.of([each.simulation for each in members], size, width), members, journal, report, seconds
                    )


def _replan_together(study: Study, config: TeamConfig) -> bool:
    """Also false for rows drawn as short lists, since `vmap` would draw their dense form too."""
    is_exact, by_episode = config.model.latents is None, config.plans_last_an_episode and not config.strategy.surveys
    return is_exact and by_episode and study.sharing == Instant() and not config.short_rows


def _shape(study: Study, config: TeamConfig) -> tuple[int, int]:
    """How many runs go in a batch, and how many agents of each plan at once.

    A batch takes as long as its largest team, so sizes are mixed only if the replications of one leave room.
    """
    cells, most = math.prod(config.model.space.member_shape), 1 if config.strategy.shared else max(study.agents)
    agents = max(min(device_memory() // (2 * CELL_BYTES), _ENOUGH_CELLS) // cells, 1)
    wanted = study.replications * max(agents // (study.replications * most), 1)
    fitting = int(min(device_memory(), memory()) / 4 // study.run_bytes)
    runs = study.replications * len(study.agents)
    size = math.ceil(runs / math.ceil(runs / max(min(wanted, fitting, agents), 1)))
    return size, min(config.width, 1 << ((agents // size).bit_length() - 1))


def _alike(study: Study, journal: Journal, tasks: tuple[Task, ...]) -> list[list[Playing]]:
    """Begin or resume these tasks, and group those at the same step whose true MDPs are stored alike."""
    groups: dict[Any, list[Playing]] = defaultdict(list)
    for task in tasks:
        try:
            playing = study.resume(task, journal.paused(task))
        except (ConvergenceError, ValueError):
            continue
        run = playing.simulation
        groups[run.time, *map(np.shape, jax.tree.leaves(run.env))].append(playing)
    return list(groups.values())


def _play(
    batch: Batch, members: list[Playing], journal: Journal, report: Callable[[Task, int], None], seconds: float
) -> None:
    def sound() -> list[Playing]:
        batch.hand_back()
        return [each for each in members if not each.simulation.has_failed]

    def save() -> None:
        for each in sound() if journal.folder else ():
            journal.keep(each.task, each.paused())

    saved = time.monotonic()
    try:
        for stop in sorted({stop for each in members for stop in each.stops}):
            while (before := batch.time) < stop:
                batch.advance(stop)
                for each in members:
                    report(each.task, batch.time - before)
                if time.monotonic() > saved + seconds:
                    save()
                    saved = time.monotonic()
            for each in sound():
                each.take_snapshot()
    except KeyboardInterrupt:
        save()
        raise
    for each in sound():
        journal.keep(each.task, each.outcome())
