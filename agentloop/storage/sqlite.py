"""SQLite, for the processes of one machine."""

import sqlite3
import time
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import ExitStack, asynccontextmanager, closing, suppress
from pathlib import Path
from typing import Any

import anyio

from agentloop.errors import StorageError
from agentloop.storage.batching import Batching, Job, UnavailableError
from agentloop.storage.database import Database, JobTaker, Row, Tx
from agentloop.storage.files import is_locked, locked, private_file, private_folder
from agentloop.storage.schema import FORMAT_VERSION, Dialect, known, statements_after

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
_WORKERS = "workers"
_LOCK_WAIT_SECONDS = 30
_SCRUB_DELAY_SECONDS = 0.25


@asynccontextmanager
async def open_sqlite(data_dir: Path) -> AsyncIterator[Database]:
    path = data_dir / STORE_FILE
    try:
        connection = await anyio.to_thread.run_sync(_connect, path)
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"Cannot open the store {path}: {error}") from error
    async with _Sqlite(connection, path).running() as database:
        yield database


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
    return known(version, str(path))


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

    def hand_out(self, session: str, priority: int = 0, *, again: bool = False) -> None:
        """A tick finds it."""

    def cancel_jobs(self, session: str) -> None:
        """A tick finds the stop."""

    def tell(self, worker: str, text: str) -> None:
        """A message runs in the process that took it."""


class _Sqlite(Batching):
    def __init__(self, connection: sqlite3.Connection, path: Path) -> None:
        super().__init__()
        self._connection = connection
        self._path = path
        self._tx = _Tx(connection)

    @asynccontextmanager
    async def presence(self, worker: str) -> AsyncIterator[None]:
        """A lock on a file of its own. The system drops it when the process dies, so there is no lease to wait out."""
        folder = self._path.parent / _WORKERS
        with ExitStack() as stack:
            try:
                stack.enter_context(locked(private_folder(folder) / worker))
            except OSError as error:
                raise StorageError(f"Cannot write in {folder}: {error.strerror}") from error
            yield

    def is_present(self, tx: Tx, worker: str) -> bool:
        return is_locked(self._path.parent / _WORKERS / worker)

    async def take_sessions(self, taker: JobTaker, most_at_once: int) -> None:
        """Nothing is handed out."""

    async def listen(self, worker: str, hear: Callable[[str], None]) -> None:
        """Nothing is told."""

    async def purge(self) -> None:
        try:
            await anyio.to_thread.run_sync(_rewrite, self._path)
        except sqlite3.Error as error:
            raise StorageError(_explained(error)) from error

    def transact(self, batch: Sequence[Job]) -> None:
        try:
            self._connection.execute("BEGIN IMMEDIATE" if batch[0].writes else "BEGIN")
        except sqlite3.Error as error:
            raise UnavailableError(_explained(error)) from None
        try:
            for job in batch:
                job.result = job.work(self._tx)
            self._connection.execute("COMMIT")
        except Exception as error:
            with suppress(sqlite3.Error):
                self._connection.rollback()
            if isinstance(error, sqlite3.Error):
                raise StorageError(_explained(error)) from None
            raise

    def between(self, *, idle: bool) -> None:
        if self._tx.scrub_at and (self.is_closed or time.monotonic() >= self._tx.scrub_at):
            self._empty_log()

    def disconnect(self) -> None:
        self._connection.close()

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


def _explained(error: sqlite3.Error) -> str:
    hint = ". Is the disk full?" if "disk I/O" in str(error) else "."
    return f"The store failed: {error}{hint}"
