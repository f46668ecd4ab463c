"""The coordinator's calls by labels, as users see them. `service.py` does the work."""

import os
import threading
import weakref
from typing import Any, Self

import pandas as pd

from ...inference.prior import CompiledPrior
from ...storage.record import Record
from .health import Health, PriorCheck
from .learning import Learning
from .service import Decision, Decisions, Service
from .team import LiveTeam


class Serving:
    """The service starts when it is first needed. Lists and arrays make batches, which succeed or fail whole."""

    prior: CompiledPrior
    floor: float
    synchronous: bool
    _team: LiveTeam
    _check: PriorCheck
    _lock: threading.RLock
    _service: Service | None = None

    def decide(self, agent: Any, state: Any, allowed: Any = None, group: Any = None) -> Decision | Decisions:
        """Choose an agent's next action, and record it. The result has `id`, `action`, `probability` and `version`.

        Args:
            agent: any id. One that is new, or whose episode is over, starts an episode.
            state: a label among the prior's `state_names`, or an index if it has none.
            allowed: the actions to choose among this time. In a batch, one list for all, or a list for each agent.
            group: the agent's group, if the prior has groups.
        """
        return self._serve().decide(agent, state, allowed, group)

    def report(
        self, id: Any, reward: Any, next_state: Any = None, terminated: Any = False, truncated: Any = False
    ) -> None:
        """Record what came of a decision, however late. A retry counts once, and a conflicting report is refused.

        Args:
            next_state: may be left out if the episode terminated, or if there is only one state.
            terminated, truncated: the decision was the last of its episode, as in `observe`.
        """
        self._serve().report(id, reward, next_state, terminated, truncated)
        if self._team.reported >= self._check.due_at:
            self._check_prior()

    def retract(self, id: Any) -> None:
        """Take back the report on a decision, as if it had never come. A corrected one may follow."""
        self._serve().retract(id)

    def steps(self) -> pd.DataFrame:
        """The decisions that have reports, as a log for `cp.recommend` and `cp.evaluate`."""
        learning = self._serve().learning
        return learning.reader.table(learning.record, learning.record_lock)

    def refresh(self) -> None:
        """Wait until `decide` serves from all that has been reported, or a refit to that has failed."""
        self._serve().learning.refits.catch_up()

    @property
    def health(self) -> Health:
        """Whether refits keep up, which reports look wild, and whether the rewards contradict the prior."""
        with self._lock:
            conflict, steps = self._check_prior(), self._team.reported
        if self._service is None:
            return Health(conflict is None, 0, steps, 0, 0.0, None, {}, conflict)
        refits, wild = self._service.learning.refits, self._service.learning.wild.found()
        ok = not (refits.error or wild or conflict)
        return Health(ok, refits.draws.version, steps, *refits.staleness, refits.error, wild, conflict)

    def close(self) -> None:
        """Stop serving, and free the log for another coordinator."""
        if self._service:
            self._service.learning.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _serve(self, log: str | os.PathLike[str] | None = None) -> Service:
        if self._service is None:
            with self._lock:
                self._service = self._service or self._new_service(log)
        return self._service

    def _new_service(self, log: str | os.PathLike[str] | None) -> Service:
        self._team.config.strategy.require_independent_plans("decide or log=")
        self._check.prepare()
        record = Record(log)
        try:
            service = Service(Learning(record, self.prior, self._team, self._lock, self.synchronous), self.floor)
        except BaseException:
            record.close()
            raise
        weakref.finalize(self, service.learning.close)
        return service

    def _check_prior(self) -> str | None:
        with self._lock:
            return self._check.run(self._team.buffer.total(), self._team.reported)
