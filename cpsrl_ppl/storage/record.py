"""The record of a service: its decisions and the reports on them, in SQLite.

Each call is one transaction, which is in the write-ahead log before the call returns. States, actions and groups are
held by the spelling of their labels, so that another prior can read them. Callers take turns: there is no lock here.
"""

import contextlib
import os
import sqlite3
import time
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from .files import InUseError, reserved

RECORD_VERSION = 1
_APPLICATION = int.from_bytes(b"cpsr")
_STEP = '"group" TEXT, state TEXT, action TEXT, reward REAL, next_state TEXT, terminated INTEGER, truncated INTEGER'
_SCHEMA = f"""
BEGIN;
CREATE TABLE decisions (
    id INTEGER PRIMARY KEY, time REAL, agent, episode INTEGER, step INTEGER,
    "group" TEXT, state TEXT, action TEXT, probability REAL, version INTEGER, allowed TEXT
);
CREATE TABLE reports (number INTEGER PRIMARY KEY, time REAL, decision INTEGER UNIQUE, {_STEP});
CREATE TABLE retractions (retracted REAL, time REAL, decision INTEGER, {_STEP});
CREATE INDEX retracted_decisions ON retractions (decision);
CREATE TABLE versions (version INTEGER PRIMARY KEY, time REAL, reports INTEGER, given_steps INTEGER);
CREATE TABLE receipts (digest INTEGER PRIMARY KEY);
CREATE VIEW endings AS
    SELECT decision FROM reports WHERE terminated OR truncated
    UNION SELECT decision FROM retractions WHERE terminated OR truncated;
PRAGMA application_id = {_APPLICATION};
PRAGMA user_version = {RECORD_VERSION};
COMMIT;
"""

type Rows = list[tuple[Any, ...]]


class Record:
    """Without a path it is a temporary file, which SQLite deletes on closing."""

    def __init__(self, path: str | os.PathLike[str] | None) -> None:
        self.path = None if path is None else Path(path).resolve()
        self.name, self._process, self.is_closed = str(self.path or "the temporary record"), os.getpid(), False
        with contextlib.ExitStack() as resources:
            try:
                if self.path:
                    resources.enter_context(reserved(self.path.parent, self.path.name))
                self._db = sqlite3.connect(self.path or "", isolation_level=None, check_same_thread=False)
                resources.callback(self._db.close)
                self._prepare()
            except InUseError:
                raise InUseError(f"another coordinator is serving from {self.name}: close that one first") from None
            except sqlite3.Error as error:
                raise self._explained(error) from None
            self._resources = resources.pop_all()

    def _prepare(self) -> None:
        (application,), (version,) = (self.read(f"PRAGMA {name}")[0] for name in ("application_id", "user_version"))
        is_new = not self.read("SELECT 1 FROM sqlite_master")
        if not is_new and application != _APPLICATION:
            raise ValueError(f"{self.name} is a database of something else, and not a coordinator's record")
        if version > RECORD_VERSION:
            raise ValueError(
                f"{self.name} has format {version}, and this release reads up to {RECORD_VERSION}: upgrade cpsrl-ppl"
            )
        self._db.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;" + (_SCHEMA if is_new else ""))

    def close(self) -> None:
        if os.getpid() == self._process:  # a forked child must leave its parent's files alone
            self.is_closed = True
            self._resources.close()

    def require_open(self) -> None:
        if self.is_closed:
            raise ValueError("this coordinator has been closed")
        if os.getpid() != self._process:
            raise InUseError(
                f"process {self._process} is serving from {self.name}, and this one was forked from it: use one "
                "process with threads, or a cp.RemoteCoordinator"
            )

    def read(self, query: str, *parameters: Any) -> Rows:
        self.require_open()
        try:
            return self._db.execute(query, parameters).fetchall()
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def write(self, *changes: tuple[str, Sequence[Sequence[Any]]]) -> None:
        """Run each statement on its rows: all of them, or none."""
        self.require_open()
        try:
            if len(changes) == len(changes[0][1]) == 1:  # a lone statement is a transaction of its own
                self._db.execute(changes[0][0], changes[0][1][0])
                return
            with self._db:
                self._db.execute("BEGIN")
                for statement, rows in changes:
                    self._db.executemany(statement, rows)
        except sqlite3.Error as error:
            raise self._explained(error) from None

    def define(self, name: str, function: Any) -> None:
        """Let queries call a function of one argument."""
        self._db.create_function(name, 1, function, deterministic=True)

    def add_decisions(self, rows: Rows) -> None:
        self.write(("INSERT INTO decisions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows))

    def add_reports(self, rows: Rows, receipt: int | None = None) -> None:
        """Each row starts at `time`. Steps that answer no decision may come with a receipt."""
        receipts = [] if receipt is None else [("INSERT INTO receipts VALUES (?)", [(receipt,)])]
        self.write(("INSERT INTO reports VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?)", rows), *receipts)

    def has_receipt(self, receipt: int) -> bool:
        return bool(self.read("SELECT 1 FROM receipts WHERE digest = ?", receipt))

    def decisions(self, ids: list[int]) -> dict[int, tuple[Any, ...]]:
        """By id: the id, agent, episode, step, group, state and action, and whether it has, or had, a report."""
        rows = self.read(
            """SELECT d.id, agent, episode, step, "group", state, action,
                EXISTS (SELECT 1 FROM reports WHERE decision = d.id)
                OR EXISTS (SELECT 1 FROM retractions WHERE decision = d.id)
            FROM json_each(?) CROSS JOIN decisions d ON d.id = value""",
            str(ids),
        )
        return {row[0]: row for row in rows}

    def outcomes(self, table: str, ids: list[int]) -> Rows:
        """From the "reports" or the "retractions": the decision, reward, next state, terminated and truncated."""
        columns = "decision, reward, next_state, terminated, truncated"
        return self.read(f"SELECT {columns} FROM {table} WHERE decision IN (SELECT value FROM json_each(?))", str(ids))

    def retract(self, ids: Iterable[int]) -> None:
        columns = 'time, decision, "group", state, action, reward, next_state, terminated, truncated'
        move = f"INSERT INTO retractions SELECT ?, {columns} FROM reports WHERE decision = ?"
        rows = [(time.time(), each) for each in ids]
        self.write((move, rows), ("DELETE FROM reports WHERE decision = ?", [row[1:] for row in rows]))

    def _explained(self, error: sqlite3.Error) -> Exception:
        if getattr(error, "sqlite_errorname", "").startswith(("SQLITE_NOTADB", "SQLITE_CORRUPT")):
            return ValueError(f"{self.name} is damaged or is not a coordinator's record: {error}")
        return OSError(f"{self.name} could not be used: {error}")
