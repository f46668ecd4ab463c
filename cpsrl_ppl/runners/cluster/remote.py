"""The coordinator as a Ray actor, for agents in other processes and on other machines."""

import contextlib
import os
import pickle
import time
import uuid
from pathlib import Path
from typing import Any, Self

import numpy as np

from ...ppl.tracing import PriorFunction
from ...runtime.arrays import with_float64
from ...runtime.extras import require
from ...spec.experience import Experience
from ...storage.files import reserved
from ...team.protocols import TeamProtocol
from ..live.coordinator import Coordinator
from .connection import connect, own_errors, packed

_NAMESPACE = "cpsrl"
# By checkpoint, the coordinators that this process started. Ray stops an actor once no handle to it is left.
_RUNNING: dict[Path, "RemoteCoordinator"] = {}


class RemoteCoordinator:
    """A handle with the calls of `Coordinator`, which can be passed to Ray tasks and actors.

    If the actor dies it restarts from its checkpoint, calls in progress are retried, and a report still counts once.

    Args:
        prior, protocol, agents, seed, options: as for `Coordinator`.
        checkpoint: the file that the actor keeps its state in. If it exists, the team carries on from it.
        cluster: a Ray cluster's address, `"auto"` for the one in use, or `"local"` to start one.
        name: by which other programs on the cluster can `attach`.
        save_every: by default a report is saved before `observe` returns. With this many seconds between saves,
            reports are quicker, and a crash loses those since the last one.
    """

    def __init__(
        self,
        prior: PriorFunction,
        protocol: TeamProtocol,
        agents: int = 1,
        seed: int = 0,
        *,
        checkpoint: str | os.PathLike[str],
        cluster: str = "local",
        name: str | None = None,
        save_every: float = 0.0,
        **options: Any,
    ) -> None:
        if not save_every >= 0:
            raise ValueError(f"save_every must be 0 or more seconds, not {save_every}")
        team, path = Coordinator(prior, protocol, agents, seed, **options), Path(checkpoint).absolute()
        payload, ray = packed((team.prior.traced, team.strategy)), connect(cluster)
        if earlier := _RUNNING.get(path):
            with contextlib.suppress(Exception):  # it may have ended with its cluster; if not, it still holds the file
                earlier.close()
        with reserved(path.parent, path.name):
            if not path.exists():
                team.save(path)
            elif (saved := Coordinator.restore(path, team.prior.traced, team.strategy).settings) != team.settings:
                raise ValueError(f"{path} was saved with {saved}, not {team.settings}")
        here = ray.get_runtime_context().get_node_id()  # where the checkpoint is sure to be found
        near = require("ray.util.scheduling_strategies", extra="ray").NodeAffinitySchedulingStrategy(here, soft=True)
        actor = ray.remote(num_cpus=0, max_restarts=-1, max_task_retries=-1)(_Actor)
        self.actor = actor.options(name=name, namespace=_NAMESPACE, scheduling_strategy=near).remote(
            payload, path, save_every
        )
        self._call("epochs")
        _RUNNING[path] = self

    @classmethod
    def attach(cls, name: str, cluster: str = "auto") -> Self:
        """The running coordinator of this name."""
        self = object.__new__(cls)
        self.actor = connect(cluster).get_actor(name, namespace=_NAMESPACE)
        return self

    def act(self, states: Any, *, agents: Any = None) -> np.ndarray:
        return self._call("act", states, agents=agents)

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
    def __init__(self, payload: bytes, path: Path, save_every: float) -> None:
        self.reservation = contextlib.ExitStack()
        self.reservation.enter_context(reserved(path.parent, path.name))
        self.team = Coordinator.restore(path, *pickle.loads(payload))
        self.path, self.save_every, self.saved = path, save_every, time.monotonic()

    def call(self, name: str, arguments: tuple[Any, ...], options: dict[str, Any]) -> bytes:
        member = getattr(self.team, name)
        result = member(*arguments, **options) if callable(member) else member
        if name == "observe" and time.monotonic() >= self.saved + self.save_every:
            self.team.save(self.path)
            self.saved = time.monotonic()
        return pickle.dumps(result)  # Ray itself would hand arrays over as read-only views

    def close(self) -> None:
        self.save_every = 0  # for reports that arrive before the end
        self.team.save(self.path)
        self.reservation.close()


def _ray() -> Any:
    return require("ray", extra="ray")
