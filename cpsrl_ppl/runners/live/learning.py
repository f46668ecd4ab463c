"""What a service has learnt: its record, the statistics that follow from it, and the draws that follow from those.

Two locks guard it. Whoever changes the statistics holds `lock`, and whoever uses the record holds `record_lock`, which
is always taken second and never held for long. A decision needs only the latter, so it waits for no refit or replay.
"""

import contextlib
import threading
import time
from collections.abc import Sequence
from typing import Any

from ...inference.prior import CompiledPrior
from ...spec.experience import Experience
from ...spec.statistics import Statistics
from ...spec.steps import Steps
from ...storage.record import Record, Rows
from .buffer import StepBuffer
from .draws import Draws, Planner
from .health import WildRewards
from .history import Reader
from .refits import Refits
from .team import LiveTeam

_TOLERATED = 1 / 16  # the share of what is remembered that may be missing from the draws before a decision waits


class Learning:
    """The steps that the team holds at the start are *given*: they are not in the record."""

    def __init__(
        self, record: Record, prior: CompiledPrior, team: LiveTeam, lock: threading.RLock, synchronous: bool
    ) -> None:
        self.record, self.lock, self.record_lock = record, lock, threading.RLock()
        self.team, self.reader, self.wild = team, Reader(prior, team.config.protocol.is_continuing), WildRewards()
        self.given, self._reported_before = team.buffer.total(), team.reported
        self._given_steps = round(self.given.visits.sum())
        self._planner = self._last_planner = Planner(team.given_config, team.seed)
        self._renewals = 0

        last = record.read("SELECT version, reports, given_steps FROM versions ORDER BY version DESC LIMIT 1")
        version, fitted, given_steps = last[0] if last else (0, 0, self._given_steps)
        if given_steps != self._given_steps:
            raise ValueError(
                f"{record.name} began with {given_steps:,} steps of experience=, which it does not hold, and now "
                f"there are {self._given_steps:,}: give the same experience= as then"
            )
        self._take(*self._replayed(self.reader, team, self.given, wild=self.wild))
        try:
            self.refits = Refits(self._refit, self._refit(version + 1), self.wild, synchronous)
        except Exception as error:
            first, used = self._fall_back(version + 1, fitted)
            self.refits = Refits(self._refit, first, self.wild, synchronous)
            self.refits.note_failure(error, max(self.reports - used, 1))

    @property
    def reports(self) -> int:
        """How many the record holds."""
        return self.team.reported - self._reported_before

    def draws(self) -> Draws:
        remembered = min(self.team.reported + self._given_steps, self.team.half_life or float("inf"))
        return self.refits.current(_TOLERATED * remembered if self.team.config.model.latents is None else float("inf"))

    def add(self, rows: Rows, steps: Steps, receipt: int | None = None) -> None:
        """With `lock` held: record these reports, and then learn from their valid steps."""
        with self.record_lock:
            self.record.add_reports(rows, receipt)
        self.team.observe(steps, len(rows))
        self.wild.add([row[1] for row in rows], [row[5] for row in rows])
        self.refits.note(len(rows))

    def retract(self, ids: Sequence[int]) -> None:
        """With `lock` held. The statistics are summed again, as subtracting a huge reward would leave its rounding."""
        with self.record_lock:
            self.record.retract(ids)
        self.wild.discard(set(ids))
        self._take(*self._replayed(self.reader, self.team, self.given))
        self._planner = Planner(self.team.given_config, self.team.seed)
        self.refits.note(len(ids))

    def change_prior(self, prior: CompiledPrior, team: LiveTeam) -> None:
        """With `lock` held. The old draws are served until the new ones are ready."""
        old, new = self.reader.prior.space.member, prior.space.member
        if (old.states, old.actions, old.allowed.tolist()) != (new.states, new.actions, new.allowed.tolist()):
            raise ValueError(
                "while it serves, the new prior must have the team's states and allowed actions, in the same order. "
                "For other changes, close the team and open its log with the new prior"
            )
        reader, planner = Reader(prior, self.reader.restarts), Planner(team.given_config, team.seed)
        given = prior.accept(self.given, reader.restarts) if self.given.visits.any() else Experience.empty(prior.space)
        team.buffer, _ = self._replayed(reader, team, given)
        self.reader, self.team, self.given, self._planner = reader, team, given, planner
        self.refits.note(1)

    def close(self) -> None:
        self.refits.close()
        with self.record_lock:
            self.record.close()

    def _replayed(
        self, reader: Reader, team: LiveTeam, given: Experience, most: int | None = None, wild: Any = None
    ) -> tuple[StepBuffer, int]:
        """The statistics of the given steps and the first reports, and how many of those there were."""
        buffer, count = team.new_buffer(given), 0
        for steps, ids, rewards in reader.replay(self.record, self.record_lock, most):
            if wild:
                wild.add(ids, rewards)
            buffer.add(steps)
            count += len(ids)
        return buffer, count

    def _take(self, buffer: StepBuffer, reports: int) -> None:
        self.team.buffer, self.team.reported = buffer, self._reported_before + reports
        self.team.clock = self.team.clock.restarted()

    def _refit(self, version: int) -> Draws:
        with self.lock:
            planner, seen, reports = self._planner, self.team.buffer.settle(), self.reports
        return self._publish(planner, version, seen, reports)

    def _fall_back(self, version: int, fitted: int) -> tuple[Draws, int]:
        """At a start, when there are no last good draws: those of the reports that last fitted, or else the prior's."""
        if fitted < self.reports:
            buffer, used = self._replayed(self.reader, self.team, self.given, most=fitted)
            with contextlib.suppress(Exception):
                return self._publish(self._planner, version, buffer.total(), used), used
        return self._publish(self._planner, version, self.team.buffer.total().cleared(), 0), 0

    def _publish(self, planner: Planner, version: int, seen: Statistics, reports: int) -> Draws:
        if planner is not self._last_planner:  # after a retraction or a new prior, the sampler starts afresh
            planner.follow(self._last_planner)
            self._last_planner = planner
        reported = self._reported_before + reports
        renewals = self.team.renewals(reported)
        draws = planner.plan(version, seen, reported, renewals != self._renewals)
        with self.record_lock:
            row = (version, time.time(), reports, self._given_steps)
            self.record.write(("INSERT INTO versions VALUES (?, ?, ?, ?)", [row]))
        self._renewals = renewals
        return draws
