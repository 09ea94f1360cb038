"""The jobs that are still owed, in an SQLite file, which gives atomic writes and one owner."""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, get_args

from .. import JobStoreError
from ._job import Job, JobStatus
from ._messages import payload

VERSION = 1
_APPLICATION = 0x41524B4A  # "ARKJ"
_COLUMNS = ("id", "name", "status", "error", "session_id", "task_id", "message")
_CREATE = f"""
    BEGIN;
    CREATE TABLE jobs (
        id TEXT PRIMARY KEY, name TEXT NOT NULL, status TEXT NOT NULL, error TEXT,
        session_id TEXT, task_id TEXT, message TEXT NOT NULL
    );
    PRAGMA application_id = {_APPLICATION};
    PRAGMA user_version = {VERSION};
    COMMIT;
"""


class Store:
    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._path = Path(path).expanduser()
        with self._explained("opened"):
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not self._path.exists():
                self._path.touch(0o600)  # Results can hold anything.
            self._db = sqlite3.connect(self._path, timeout=0)
            try:
                self.jobs = self._load()
            except BaseException:
                self._db.close()
                raise

    def save(self, job: Job) -> None:
        values = [getattr(job, name) for name in _COLUMNS]
        row = [value and value.encode(errors="backslashreplace").decode() for value in values]
        with self._explained("written"), self._db:
            self._db.execute("REPLACE INTO jobs VALUES (?, ?, ?, ?, ?, ?, ?)", row)

    def remove(self, ids: Iterable[str]) -> None:
        with self._explained("written"), self._db:
            self._db.executemany("DELETE FROM jobs WHERE id = ?", [(name,) for name in ids])

    def close(self) -> None:
        self._db.close()

    def _load(self) -> list[Job]:
        db = self._db
        is_new = self._path.stat().st_size == 0
        db.executescript("PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK;")
        if is_new or self._path.stat().st_size == 0:  # A first write that was cut is rolled back.
            db.executescript(_CREATE)
        if db.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION:
            raise ValueError("it is not a job store")
        if (version := db.execute("PRAGMA user_version").fetchone()[0]) != VERSION:
            raise ValueError(f"it has format {version}, not {VERSION}; upgrade ark_tasks")
        if (verdict := db.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
            raise ValueError(f"it is damaged: {verdict}")
        rows = db.execute(f"SELECT {', '.join(_COLUMNS)} FROM jobs ORDER BY rowid")
        return [_job_of(dict(zip(_COLUMNS, row, strict=True))) for row in rows]

    @contextlib.contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, ValueError) as error:
            busy = getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY"
            why = "another BackgroundJobs has it open" if busy else error
            raise JobStoreError(
                f"The job store {self._path} cannot be {verb}: {why}. It was left as it is."
            ) from None


def _job_of(row: dict[str, Any]) -> Job:
    job = Job(**row)
    try:
        fields = payload(job)
        sound = (fields["id"], fields["status"]) == (job.id, job.status)
    except (ValueError, LookupError, TypeError, AttributeError):
        sound = False
    if (
        not sound
        or job.status not in get_args(JobStatus)
        or bool(job.message) == (job.status == "pending")
    ):
        raise ValueError(f"the record of job {job.id!r} is damaged")
    return replace(job, result=fields.get("result"))
