"""Keeping a service's draws up to date on a thread of its own, while it serves from the last good ones."""

import contextlib
import sys
import threading
import time
from collections.abc import Callable, Iterator

from .draws import Draws
from .health import LOGGER, WildRewards, describe

_PATIENCE = 0.01  # seconds
_SWITCH_INTERVAL = 2e-4  # seconds; Python's own is 0.005
_refitting, _usual_interval, _interval_lock = 0, 0.0, threading.Lock()


class Refits:
    """`refit(version)` makes draws from all the news so far. It is never called on two threads at once."""

    def __init__(self, refit: Callable[[int], Draws], first: Draws, wild: WildRewards, synchronous: bool) -> None:
        self.draws = first
        self.error: str | None = None
        self._refit, self._wild, self._synchronous = refit, wild, synchronous
        self._news = self._tried = self._fitted = 0  # the changes so far; those that a refit has seen; a good one
        self._stale_since, self._rest, self._logged_at = 0.0, 0.0, 0
        self._is_running = self._is_closed = False
        self._waited_for = 0  # the last version at which `current` waited
        self._changed, self._hurry, self._turn = threading.Condition(), threading.Event(), threading.Lock()

    @property
    def staleness(self) -> tuple[int, float]:
        """In steps and in seconds."""
        behind = self._news - self._fitted
        return behind, time.monotonic() - self._stale_since if behind else 0.0

    def note(self, changes: int) -> None:
        """The data have changed by so many steps."""
        with self._changed:
            if self._news == self._fitted:
                self._stale_since = time.monotonic()
            self._news += changes
            if not (self._synchronous or self._is_running):
                self._is_running = True
                threading.Thread(target=self._run, name="cpsrl refits").start()

    def note_failure(self, error: Exception, behind: int) -> None:
        """The first draws lack so many steps, since a fit to all of them failed."""
        self._news = self._tried = behind
        self._stale_since = time.monotonic()
        self._failed(error)

    def current(self, tolerated: float) -> Draws:
        """The draws to serve from. If they lack more steps than are `tolerated`, give a quick refit a moment to end.

        Without that, a burst of calls could pass before anything was learnt from it.
        """
        if self._synchronous:
            self.catch_up()
        elif self._news - self._fitted > tolerated and self._waited_for != self.draws.version:
            self._waited_for = self.draws.version
            self._hurry.set()
            with self._changed:
                self._changed.wait_for(lambda: self.draws.version != self._waited_for, _PATIENCE)
        return self.draws

    def catch_up(self) -> None:
        """Refit on this thread, unless one has been tried since the last news."""
        with self._turn:
            if self._tried == self._news or self._is_closed:
                return
            news, began = self._news, time.monotonic()
            try:
                draws = self._refit(self.draws.version + 1)
            except Exception as error:  # whatever it is, serving goes on
                self._tried, self._rest = news, min(time.monotonic() - began + 0.1, 1)
                if not self._is_closed:
                    self._failed(error)
                return
            with self._changed:
                self.draws, self.error, self._logged_at = draws, None, 0
                self._tried, self._fitted, self._stale_since = news, news, began
                self._changed.notify_all()
            self._rest = min(4 * (time.monotonic() - began), 0.1)
        self._wild.found()

    def close(self) -> None:
        """A refit that is under way is left to end by itself."""
        self._is_closed = True
        self._hurry.set()

    def _run(self) -> None:
        while True:
            self._hurry.clear()
            with _short_turns():
                self.catch_up()
            self._hurry.wait(self._rest)  # or refits would take a whole core from a busy service
            with self._changed:
                if self._tried == self._news or self._is_closed:
                    self._is_running = False
                    return

    def _failed(self, error: Exception) -> None:
        """Log it, and again whenever the staleness has doubled."""
        message, (steps, seconds), wild = f"{type(error).__name__}: {error}", self.staleness, self._wild.found()
        if steps >= 2 * self._logged_at:
            self._logged_at, suspects = steps, f"These look wild: {describe(wild)}" if wild else "None looks wild"
            text = "A refit failed, so version %d is still served, and is stale by %d reports and %.0f s. %s. %s"
            LOGGER.warning(text, self.draws.version, steps, seconds, suspects, message)
        self.error = message


@contextlib.contextmanager
def _short_turns() -> Iterator[None]:
    """Have Python switch threads more often. Tracing holds its lock, which a decision has to regain several times."""
    global _refitting, _usual_interval
    with _interval_lock:
        if not _refitting:
            _usual_interval = sys.getswitchinterval()
            sys.setswitchinterval(min(_usual_interval, _SWITCH_INTERVAL))
        _refitting += 1
    try:
        yield
    finally:
        with _interval_lock:
            _refitting -= 1
            if not _refitting:
                sys.setswitchinterval(_usual_interval)
