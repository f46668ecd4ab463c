"""The coordinator as a Ray actor, for agents in other processes and on other machines."""

import contextlib
import math
import os
import pickle
import time
import uuid
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd

from ...ppl.tracing import PriorFunction
from ...runtime.arrays import with_float64
from ...runtime.extras import require
from ...spec.experience import Experience
from ...storage.files import reserved
from ...team.protocols import TeamProtocol
from ..live.coordinator import Coordinator
from ..live.health import Health
from .connection import connect, own_errors, packed

_NAMESPACE = "cpsrl"
# By file, the coordinators that this process started. Ray stops an actor once no handle to it is left.
_RUNNING: dict[Path, "RemoteCoordinator"] = {}


class RemoteCoordinator:
    """A handle with the calls of `Coordinator`, which can be passed to Ray tasks and actors.

    If the actor dies it restarts from its file, calls in progress are retried, and a report still counts once.

    Args:
        prior, protocol, agents, seed, options: as for `Coordinator`.
        log, checkpoint: the file that the actor keeps its state in. If it exists, the team carries on from it.
            Given both, it carries on from the log, and only saves a checkpoint when it is closed.
        cluster: a Ray cluster's address, `"auto"` for the one in use, or `"local"` to start one.
        name: by which other programs on the cluster can `attach`.
        save_every: without a log, a report is saved to the checkpoint before its call returns. With this many
            seconds between saves, reports are quicker, and a crash loses those since the last one.
    """

    def __init__(
        self,
        prior: PriorFunction,
        protocol: TeamProtocol,
        agents: int = 1,
        seed: int = 0,
        *,
        checkpoint: str | os.PathLike[str] | None = None,
        log: str | os.PathLike[str] | None = None,
        cluster: str = "local",
        name: str | None = None,
        save_every: float = 0.0,
        **options: Any,
    ) -> None:
        if not save_every >= 0:
            raise ValueError(f"save_every must be 0 or more seconds, not {save_every}")
        log, checkpoint = (None if file is None else Path(file).absolute() for file in (log, checkpoint))
        if (path := log or checkpoint) is None or log == checkpoint:
            raise ValueError("give log= or checkpoint=, or a different file for each: the actor restarts from that")
        if log and checkpoint and checkpoint.exists() and not log.exists():
            raise ValueError(f"a new log would not carry on from {checkpoint}: give its team's steps as experience=")
        team = Coordinator(prior, protocol, agents, seed, **options)
        payload, ray = packed(team if log else (team.prior.traced, team.strategy)), connect(cluster)
        if earlier := _RUNNING.get(path):
            with contextlib.suppress(Exception):  # it may have ended with its cluster; if not, it still holds the file
                earlier.close()
        if log:
            team._serve(log).learning.close()  # so that a log that cannot be used is refused here, with its own error
        else:
            _begin_checkpoint(team, path)
        here = ray.get_runtime_context().get_node_id()  # where the file is sure to be found
        near = require("ray.util.scheduling_strategies", extra="ray").NodeAffinitySchedulingStrategy(here, soft=True)
        actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Actor)
        self.actor = actor.options(name=name, namespace=_NAMESPACE, scheduling_strategy=near).remote(
            payload, log, checkpoint, save_every
        )
        self._call("epochs")
        _RUNNING[path] = self

    @classmethod
    def attach(cls, name: str, cluster: str = "auto") -> Self:
        """The running coordinator of this name."""
        self = object.__new__(cls)
        self.actor = connect(cluster).get_actor(name, namespace=_NAMESPACE)
        return self

    def decide(self, agent: Any, state: Any, allowed: Any = None, group: Any = None) -> Any:
        return self._call("decide", agent, state, allowed, group)

    def report(self, *outcome: Any, **options: Any) -> None:
        self._call("report", *outcome, **options)

    def retract(self, id: Any) -> None:
        self._call("retract", id)

    def reinstate(self, id: Any) -> None:
        self._call("reinstate", id)

    def steps(self) -> pd.DataFrame:
        return self._call("steps")

    def refresh(self) -> None:
        self._call("refresh")

    @property
    def health(self) -> Health:
        return self._call("health")

    def act(self, states: Any, *, agents: Any = None, mask: Any = None) -> np.ndarray:
        return self._call("act", states, agents=agents, mask=mask)

    def observe(self, *steps: Any, report_id: str | int | None = None, **options: Any) -> None:
        """Give a `report_id` if the agent itself may be restarted and send the report again."""
        self._call("observe", *steps, report_id=uuid.uuid4().hex if report_id is None else report_id, **options)

    def reset(self, agents: Any = None) -> None:
        self._call("reset", agents)

    @property
    def experience(self) -> Experience:
        return self._call("experience")

    @property
    def epochs(self) -> int:
        return self._call("epochs")

    def close(self) -> None:
        """Save, and stop the actor."""
        for path in [path for path, running in _RUNNING.items() if running is self]:
            del _RUNNING[path]
        with own_errors():
            _ray().get(self.actor.close.remote())
        _ray().kill(self.actor)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _call(self, name: str, *arguments: Any, **options: Any) -> Any:
        with own_errors():
            return pickle.loads(_ray().get(self.actor.call.remote(name, arguments, options)))


class _Actor:
    @with_float64
    def __init__(self, payload: bytes, log: Path | None, checkpoint: Any, save_every: float) -> None:
        self.reservation = contextlib.ExitStack()
        if checkpoint:
            self.reservation.enter_context(reserved(checkpoint.parent, checkpoint.name))
        given = pickle.loads(payload)
        self.team = given if log else Coordinator.restore(checkpoint, *given)
        if log:
            self.team._serve(log)
        self.path, self.save_every, self.saved = checkpoint, math.inf if log else save_every, time.monotonic()

    def call(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> bytes:
        member = getattr(self.team, name)
        result = member(*arguments, **options) if callable(member) else member
        if name in ("observe", "report", "retract", "reinstate") and time.monotonic() >= self.saved + self.save_every:
            self.team.save(self.path)
            self.saved = time.monotonic()
        return pickle.dumps(result)  # Ray itself would hand arrays over as read-only views

    def close(self) -> None:
        self.save_every = 0  # for reports that arrive before the end
        if self.path:
            self.team.save(self.path)
        self.team.close()
        self.reservation.close()


def _begin_checkpoint(team: Coordinator, path: Path) -> None:
    with reserved(path.parent, path.name):
        if not path.exists():
            team.save(path)
        elif (saved := Coordinator.restore(path, team.prior.traced, team.strategy).settings) != team.settings:
            raise ValueError(f"{path} was saved with {saved}, not {team.settings}")


def _ray() -> Any:
    return require("ray", extra="ray")
