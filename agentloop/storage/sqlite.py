"""SQLite, on a thread of its own. Writes that arrive together share one commit."""

import asyncio
import queue
import sqlite3
import threading
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager, closing, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Concatenate

import anyio

from agentloop.errors import StorageError
from agentloop.storage.database import Database, P, Row, T, Tx
from agentloop.storage.files import private_file, private_folder
from agentloop.storage.schema import FORMAT_VERSION, Dialect, statements_after

STORE_FILE = "agentloop.db"
_REFUSE = "BEGIN SELECT RAISE(ABORT, 'rows of {table} never change'); END"
DIALECT = Dialect(
    serial_key="INTEGER PRIMARY KEY AUTOINCREMENT",
    byte_string="BLOB",
    stored_by_key="WITHOUT ROWID",
    never_change=(
        "CREATE TRIGGER {table}_no_update BEFORE UPDATE ON {table} " + _REFUSE,
        "CREATE TRIGGER {table}_no_delete BEFORE DELETE ON {table} " + _REFUSE,
        "CREATE TRIGGER {table}_no_replace BEFORE INSERT ON {table} WHEN NEW.id IN (SELECT id FROM {table}) " + _REFUSE,
    ),
)
_LOCK_WAIT_SECONDS = 30
_SCRUB_DELAY_SECONDS = 0.25


@asynccontextmanager
async def open_sqlite(data_dir: Path) -> AsyncIterator[Database]:
    path = data_dir / STORE_FILE
    try:
        connection = await anyio.to_thread.run_sync(_connect, path)
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"Cannot open the store {path}: {error}") from error
    database = _Sqlite(connection, path)
    try:
        yield database
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.to_thread.run_sync(database.close)


def _connect(path: Path) -> sqlite3.Connection:
    if sqlite3.sqlite_version_info < (3, 35):
        raise StorageError(f"agentloop needs SQLite 3.35 or later, and this Python has {sqlite3.sqlite_version}.")
    if path.exists():
        # Read-only where there is a log, since closing a writer would fold that log into the file.
        mode = "ro" if path.with_name(f"{path.name}-wal").exists() else "rw"
        with closing(
            sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", timeout=_LOCK_WAIT_SECONDS, uri=True)
        ) as peek:
            _known_version(peek, path)
    private_folder(path.parent)
    connection = sqlite3.connect(
        private_file(path), timeout=_LOCK_WAIT_SECONDS, isolation_level=None, check_same_thread=False
    )
    try:
        connection.row_factory = sqlite3.Row
        _use_wal(connection)
        for pragma in ("synchronous = FULL", "fullfsync = ON", "foreign_keys = ON", "secure_delete = ON"):
            connection.execute(f"PRAGMA {pragma}")
        connection.execute("PRAGMA temp_store = MEMORY")
        _migrate(connection, path)
    except BaseException:
        connection.close()
        raise
    return connection


def _use_wal(connection: sqlite3.Connection) -> None:
    # SQLite does not wait for this lock by itself, and two processes may create the store together.
    deadline = time.monotonic() + _LOCK_WAIT_SECONDS
    while True:
        try:
            connection.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def _known_version(connection: sqlite3.Connection, path: Path) -> int:
    version: int = connection.execute("PRAGMA user_version").fetchone()[0]
    if version > FORMAT_VERSION:
        raise StorageError(
            f"The store {path} was written by a newer version of agentloop (format {version}; this one reads up to "
            f"{FORMAT_VERSION}). It was not changed. Upgrade agentloop to use it."
        )
    return version


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    if _known_version(connection, path) == FORMAT_VERSION:
        return
    connection.execute("BEGIN IMMEDIATE")
    for statement in statements_after(_known_version(connection, path), DIALECT):
        connection.execute(statement)
    connection.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
    connection.execute("COMMIT")


class _Tx:
    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.scrub_at: float | None = None

    def execute(self, sql: str, *values: object) -> int:
        return self._connection.execute(sql, values).rowcount

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None:
        self._connection.executemany(sql, rows)

    def rows(self, sql: str, *values: object) -> Sequence[sqlite3.Row]:
        return self._connection.execute(sql, values).fetchall()

    def row(self, sql: str, *values: object) -> Row | None:
        return next(iter(self.rows(sql, *values)), None)

    def value(self, sql: str, *values: object) -> Any:
        return next((row[0] for row in self.rows(sql, *values)), None)

    def scrub(self) -> None:
        self.scrub_at = self.scrub_at or time.monotonic() + _SCRUB_DELAY_SECONDS


@dataclass(slots=True)
class _Job:
    work: Callable[[Tx], Any]
    writes: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class _Sqlite:
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        self._connection = connection
        self._path = path
        self._tx = _Tx(connection)
        self._loop = asyncio.get_running_loop()
        self._jobs: queue.SimpleQueue[_Job | None] = queue.SimpleQueue()
        self._closed = False
        self._thread = threading.Thread(target=self._serve, name="agentloop-sqlite", daemon=True)
        self._thread.start()

    async def read(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda tx: work(tx, *args, **kwargs), writes=False)

    async def write(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda tx: work(tx, *args, **kwargs), writes=True)

    async def purge(self) -> None:
        try:
            await anyio.to_thread.run_sync(_rewrite, self._path)
        except sqlite3.Error as error:
            raise _explained(error) from error

    def close(self) -> None:
        self._closed = True
        self._jobs.put(None)
        self._thread.join()
        self._connection.close()

    async def _submit(self, work: Callable[[Tx], T], *, writes: bool) -> T:
        if self._closed:
            raise StorageError("The store is closed.")
        future: asyncio.Future[T] = self._loop.create_future()
        self._jobs.put(_Job(work, writes, future))
        with anyio.CancelScope(shield=True):
            await future
        return future.result()

    def _serve(self) -> None:
        while True:
            waiting = [self._jobs.get()]
            while not self._jobs.empty():
                waiting.append(self._jobs.get())
            for writes in (False, True):
                if batch := [job for job in waiting if job and job.writes == writes]:
                    self._run(batch)
                    self._loop.call_soon_threadsafe(_report, batch)
            closing_down = None in waiting
            if self._tx.scrub_at and (closing_down or time.monotonic() >= self._tx.scrub_at):
                self._empty_log()
            if closing_down:
                return

    def _run(self, batch: list[_Job]) -> None:
        try:
            self._connection.execute("BEGIN IMMEDIATE" if batch[0].writes else "BEGIN")
        except sqlite3.Error as error:
            for job in batch:
                job.error = _explained(error)
            return
        try:
            for job in batch:
                job.result = job.work(self._tx)
            self._connection.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            if len(batch) == 1:
                batch[0].error = _explained(error)
                return
            # Failures are rare, so finding the culprit this way costs less than a savepoint around every job.
            for job in batch:
                self._run([job])

    def _empty_log(self) -> None:
        self._tx.scrub_at = None
        with suppress(sqlite3.Error):
            self._connection.execute("PRAGMA busy_timeout = 0")
            try:
                if self._tx.value("PRAGMA wal_checkpoint(TRUNCATE)"):
                    self._tx.scrub()
            finally:
                self._connection.execute(f"PRAGMA busy_timeout = {_LOCK_WAIT_SECONDS * 1000}")


def _rewrite(path: Path) -> None:
    """`secure_delete` misses the stale copies that moving rows between pages leaves behind."""
    with closing(sqlite3.connect(path, timeout=_LOCK_WAIT_SECONDS, isolation_level=None)) as connection:
        connection.execute("PRAGMA secure_delete = ON")
        connection.execute("VACUUM")
        deadline = time.monotonic() + _LOCK_WAIT_SECONDS
        while connection.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
            if time.monotonic() > deadline:
                raise StorageError("Another program keeps reading the store, so its log could not be emptied.")
            time.sleep(0.05)


def _explained(error: Exception) -> Exception:
    if not isinstance(error, sqlite3.Error):
        return error
    hint = ". Is the disk full?" if "disk I/O" in str(error) else "."
    return StorageError(f"The store failed: {error}{hint}")


def _report(batch: list[_Job]) -> None:
    for job in batch:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
