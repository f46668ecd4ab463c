"""The work done on a study, kept in a folder so that an interrupted call can carry on.

`study.npz` says whose work it is. Each `finished-*.npz` holds some outcomes, and each `paused-*.npz` one task that
is under way.
"""

import os
import threading
import time
import uuid
from pathlib import Path
from typing import Any, Self

import numpy as np

from ..core import checkpoint
from ..core.checkpoint import Checkpoint
from ..core.experience import Experience
from ..core.space import Space
from ..drivers.fleet import chains_like
from ..drivers.identity import described, difference, fingerprint, mdp_fingerprint
from ..drivers.loop import Tally
from ..drivers.truth import draw_from
from ..inference.health import Health
from .study import Outcome, Paused, Snapshot, Study, Task

_BATCH = 2.0  # the seconds of finished tasks that share a file, since one may take only a millisecond


class Journal:
    """Use it as a context manager, which writes what is still in hand. Without a folder it only collects."""

    def __init__(self, study: Study, folder: str | os.PathLike[str] | None) -> None:
        self.study, self.folder = study, None if folder is None else Path(folder)
        self.outcomes: dict[Task, Outcome] = {}
        self._paused: dict[Task, int] = {}  # the steps played, by tasks that an earlier call left under way
        self._unwritten: list[Task] = []
        self._lock, self._written, self._closed = threading.Lock(), time.monotonic(), False
        if self.folder:
            self._open(self.folder)

    @property
    def remaining(self) -> list[Task]:
        return [task for task in self.study.tasks if task not in self.outcomes]

    def steps_played(self, task: Task) -> int:
        return self.study.steps if task in self.outcomes else self._paused.get(task, 0)

    def paused(self, task: Task) -> Paused | None:
        """Where an earlier call left this task."""
        if task not in self._paused:
            return None
        saved, state = Checkpoint.read(self._paused_file(task), "paused run"), self.study.begin(task)[0].state
        like = (state, chains_like(state.team.experience), np.zeros(0))
        history = _history(saved, "history", saved.settings["snapshots"], state.team.experience.space)
        return Paused(*saved.restore("paused", like), *history)

    def keep(self, task: Task, result: Outcome | Paused) -> None:
        """Any thread may call this."""
        if self.folder and isinstance(result, Paused):
            settings = {"task": task, "step": result.step, "snapshots": len(result.snapshots)}
            arrays = checkpoint.flattened({"paused": result[:3], "history": _history_of(result)})
            checkpoint.write(self._paused_file(task), "paused run", settings, arrays)
        with self._lock:
            if isinstance(result, Outcome):
                self.outcomes[task] = result
                self._unwritten.append(task)
            if self._closed or time.monotonic() > self._written + _BATCH:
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
            settings = {"tasks": self._unwritten, "snapshots": [len(outcome.snapshots) for outcome in outcomes]}
            histories = {str(i): _history_of(each) for i, each in enumerate(outcomes) if each.health or each.snapshots}
            tree = {"records": np.array([outcome.records for outcome in outcomes]), "history": histories}
            name = f"finished-{uuid.uuid4().hex}.npz"
            checkpoint.write(self.folder / name, "set of runs", settings, checkpoint.flattened(tree))
            for task in self._unwritten:
                self._paused_file(task).unlink(missing_ok=True)
        self._unwritten, self._written = [], time.monotonic()

    def _open(self, folder: Path) -> None:
        study, finished, paused = self.study, list(folder.glob("finished-*.npz")), list(folder.glob("paused-*.npz"))
        settings = {
            "protocol": described(study.protocol),
            "strategy": [described(each) for each in study.strategies.values()],
            "env": "fixed" if study.env else "drawn from the prior",
            **{name: getattr(study, name) for name in ("agents", "steps", "replications", "seed", "checkpoints")},
        }
        prints = {"prior": fingerprint(study.prior), "env": mdp_fingerprint(study.env) if study.env else {}}
        if not (finished or paused):
            checkpoint.write(folder / "study.npz", "study", settings, checkpoint.flattened(prints))
            return
        saved, remedy = Checkpoint.read(folder / "study.npz", "study"), "use another folder, or delete this one"
        for name, value in settings.items():
            if (theirs := saved.settings[name]) != value:
                raise ValueError(f"{folder} holds work with {name} {theirs}, not {value}: {remedy}")
        for name, ours in prints.items():
            if part := difference(ours, saved.under(name)):
                raise ValueError(f"{folder} holds work with a different {name} (they differ in their {part}): {remedy}")
        for file in finished:
            self._read_outcomes(_read(file, "set of runs"))
        for file in paused:
            about = _read(file, "paused run").settings
            self._paused[Task(*about["task"])] = about["step"]

    def _read_outcomes(self, saved: Checkpoint) -> None:
        study, about = self.study, saved.settings
        for i, (labels, snapshots) in enumerate(zip(about["tasks"], about["snapshots"], strict=True)):
            task, records = Task(*labels), Tally(*saved.arrays["records"][i])
            inspected = task.replication < study.inspected and not study.env
            drawn = draw_from(study.prior, study.seed, task.replication) if inspected else None
            truth = drawn.mdp if drawn else study.env
            space = (study.prior.model_within(truth) if truth else study.prior.model).space
            self.outcomes[task] = Outcome(records, *_history(saved, f"history/{i}", snapshots, space), drawn)

    def _paused_file(self, task: Task) -> Path:
        assert self.folder is not None
        strategy = list(self.study.strategies).index(task.strategy)
        return self.folder / f"paused-{strategy}-{task.agents}-{task.replication}.npz"


def _history_of(result: Outcome | Paused) -> dict[str, Any]:
    return {"health": np.array([(step, *health) for step, health in result.health]), "snapshots": result.snapshots}


def _history(saved: Checkpoint, name: str, count: int, space: Space) -> tuple[list[tuple[int, Health]], list[Snapshot]]:
    kinds = [type(default) for default in Health()]
    health = [
        (int(step), Health._make(kind(value) for kind, value in zip(kinds, values, strict=True)))
        for step, *values in saved.arrays.get(f"{name}/health", ())
    ]
    like = [Snapshot(0, Experience.empty(space), np.zeros(0)) for _ in range(count)]
    return health, [each._replace(step=int(each.step)) for each in saved.restore(f"{name}/snapshots", like)]


def _read(file: Path, kind: str) -> Checkpoint:
    try:
        return Checkpoint.read(file, kind)
    except ValueError as error:
        raise ValueError(f"{error}. If you delete that file, its runs are played again") from None
