"""The work done on a study, kept in a folder so that an interrupted call can carry on.

`study.npz` says whose work it is. Each `finished-*.npz` holds some outcomes, and each `paused-*.npz` one task that
is under way.
"""

import threading
import time
import uuid
from pathlib import Path
from typing import Self

from ...inference.prior import CompiledPrior
from ...storage.archive import Archive, nested, under
from ...storage.records import pack_statistics
from ..identity import (
    as_saved,
    describe_protocol,
    describe_strategy,
    difference,
    fingerprint,
    in_words,
    is_described,
    mdp_fingerprint,
)
from .packing import pack_history, pack_paused, pack_totals, unpack_history, unpack_paused, unpack_totals
from .study import Study
from .tasks import Failure, Outcome, Paused, Task

_BATCH_SECONDS = 2.0  # tasks that finish within this time share a file, since one may take only a millisecond
_HOPELESS = 16
_DEFAULTS = {"sharing": "Instant()"}  # of settings that earlier folders lack
_REMEDY = "use another folder, or delete this one"


def as_begun(prior: CompiledPrior, folder: Path | None) -> CompiledPrior:
    """The prior as it was inferred when the work in this folder was begun, since later releases add routes."""
    if not (folder and _has_work(folder)):
        return prior
    _, settings, arrays = Archive.read(folder / "study.npz", "study")
    forms = settings["exact"] if prior.forms and settings["exact"] else prior.forms
    return as_saved(prior.traced, forms, settings, under(arrays, "prior"))


class Journal:
    """Collects a study's results, and saves them if given a folder. Leaving its `with` block writes the last ones."""

    def __init__(self, study: Study, folder: Path | None) -> None:
        self.study, self.folder = study, folder
        self.outcomes: dict[Task, Outcome] = {}
        self.failures: dict[Task, Failure] = {}  # never saved, so that another call tries them again
        self._paused: dict[Task, int] = {}  # the steps played, by tasks that an earlier call left under way
        self._unwritten: list[Task] = []
        self._lock, self._written, self._closed = threading.Lock(), time.monotonic(), False
        if folder:
            self._open(folder)

    @property
    def remaining(self) -> list[Task]:
        return [task for task in self.study.tasks if task not in self.outcomes]

    @property
    def is_hopeless(self) -> bool:
        """Whether so many tasks have failed, and none finished, that the rest are not worth their time."""
        return len(self.failures) >= _HOPELESS and not self.outcomes

    def steps_played(self, task: Task) -> int:
        return self.study.steps if task in self.outcomes else self._paused.get(task, 0)

    def paused(self, task: Task) -> Paused | None:
        """Where an earlier call left this task."""
        if not self._paused.get(task):
            return None
        return unpack_paused(Archive.read(self._paused_file(task), "paused run").arrays, self.study.begin(task)[0])

    def keep(self, task: Task, result: Outcome | Paused | Failure) -> None:
        """Record a task's outcome or failure, or save its paused state. Any thread may call this."""
        if self.folder and isinstance(result, Paused):
            arrays = pack_paused(result, self.study.prior.model)
            Archive("paused run", {"task": task, "step": result.step}, arrays).write(self._paused_file(task))
        with self._lock:
            if isinstance(result, Outcome):
                self.outcomes[task] = result
                self._unwritten.append(task)
            elif isinstance(result, Failure):
                self.failures[task] = result
            if self._closed or time.monotonic() > self._written + _BATCH_SECONDS:
                self._write()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True  # a thread that was not waited for may still bring an outcome
            self._write()

    def _write(self) -> None:
        if self.folder and self._unwritten:
            outcomes = [self.outcomes[task] for task in self._unwritten]
            histories = {str(i): pack_history(each.health, each.snapshots) for i, each in enumerate(outcomes)}
            arrays = nested(records=[pack_totals(outcome.records) for outcome in outcomes], history=histories)
            arrays |= nested(rounds=[outcome.rounds for outcome in outcomes])
            if self.study.groups is not None:
                arrays |= nested(group_regrets=[outcome.group_regrets for outcome in outcomes])
            file = self.folder / f"finished-{uuid.uuid4().hex}.npz"
            Archive("set of runs", {"tasks": self._unwritten}, arrays).write(file)
            for task in self._unwritten:
                self._paused_file(task).unlink(missing_ok=True)
        self._unwritten, self._written = [], time.monotonic()

    def _open(self, folder: Path) -> None:
        study = self.study
        settings = {
            "protocol": describe_protocol(study.protocol),
            "env": "fixed" if study.env else "drawn from the prior",
            **{name: getattr(study, name) for name in ("agents", "steps", "replications", "seed", "checkpoints")},
        }
        settings["sharing"] = repr(study.sharing)
        prints = {"prior": fingerprint(study.prior), "env": mdp_fingerprint(study.env) if study.env else {}}
        prints["experience"] = pack_statistics(study.start.statistics) if study.start else {}
        prints["membership"] = nested(groups=study.groups)
        strategies = list(study.strategies.values())
        if not _has_work(folder):
            settings |= {"strategy": list(map(describe_strategy, strategies)), "exact": study.prior.forms}
            Archive("study", settings, nested(**prints)).write(folder / "study.npz")
            return

        saved = Archive.read(folder / "study.npz", "study")
        for name, value in settings.items():
            if (theirs := (_DEFAULTS | saved.settings)[name]) != value:
                raise ValueError(f"{folder} holds work with {name} {theirs}, not {value}: {_REMEDY}")
        described = saved.settings["strategy"]
        if len(described) != len(strategies) or not all(map(is_described, strategies, described)):
            raise ValueError(f"{folder} holds work with {' and '.join(map(in_words, described))}: {_REMEDY}")
        for name, ours in prints.items():
            if part := difference(ours, under(saved.arrays, name)):
                raise ValueError(
                    f"{folder} holds work with a different {name} (they differ in their {part}): {_REMEDY}"
                )
        for file in folder.glob("finished-*.npz"):
            self._read_outcomes(_read(file, "set of runs"))
        for file in folder.glob("paused-*.npz"):
            about = _read(file, "paused run").settings
            self._paused[self._task(*about["task"])] = about["step"]

    def _read_outcomes(self, saved: Archive) -> None:
        study = self.study
        for i, labels in enumerate(saved.settings["tasks"]):
            task, records = self._task(*labels), unpack_totals(saved.arrays["records"][i])
            drawn = study.drawn(task.replication) if task.replication < study.inspected else None
            history = unpack_history(under(saved.arrays, f"history/{i}"), study.prior.model, study.most_steps)
            rounds = int(saved.arrays["rounds"][i]) if "rounds" in saved.arrays else study.steps
            by_group = None if study.groups is None else saved.arrays["group_regrets"][i]
            self.outcomes[task] = Outcome(records, *history, drawn, rounds, by_group)

    def _task(self, label: str, agents: int, replication: int) -> Task:
        """A saved task. Format 1 labelled a strategy by the name that it inherited, where we now use its class."""
        strategies = self.study.strategies
        formerly = {ours.replace(type(each).__name__, each.name, 1): ours for ours, each in strategies.items()}
        return Task(label if label in strategies else formerly[label], agents, replication)

    def _paused_file(self, task: Task) -> Path:
        assert self.folder is not None
        strategy = list(self.study.strategies).index(task.strategy)
        return self.folder / f"paused-{strategy}-{task.agents}-{task.replication}.npz"


def _has_work(folder: Path) -> bool:
    return any(folder.glob("finished-*.npz")) or any(folder.glob("paused-*.npz"))


def _read(file: Path, kind: str) -> Archive:
    try:
        return Archive.read(file, kind)
    except ValueError as error:
        raise ValueError(f"{error}. If you delete that file, its runs are played again") from None
