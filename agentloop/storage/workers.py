"""The processes that share a store.

Each holds a lock on a file of its own for as long as it lives. The system drops that lock when the process dies, so
the others know at once, with no lease to wait out.
"""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from filelock import BaseFileLock, FileLock, Timeout

from agentloop.errors import StorageError
from agentloop.storage.database import Tx
from agentloop.storage.files import private_folder


@dataclass(frozen=True, slots=True)
class Worker:
    id: str
    data_dir: Path
    only_session: str | None
    """The one session that this process may run, deliver to and compact, with its subagents. None means any."""

    @property
    def folder(self) -> Path:
        return self.data_dir / "workers"

    def sees_alive(self, other: str) -> bool:
        try:
            with _holding(self.folder / other):
                return False
        except Timeout:
            return True

    def scope(self, column: str) -> tuple[str, tuple[str, ...]]:
        """A condition, and its values, that keeps a query to this worker's sessions."""
        if self.only_session is None:
            return "1 = 1", ()
        return f"({column} = ? OR {column} IN (SELECT key FROM sessions WHERE parent = ?))", (self.only_session,) * 2


@contextmanager
def living_worker(data_dir: Path, only_session: str | None) -> Iterator[Worker]:
    worker = Worker(uuid.uuid4().hex, data_dir, only_session)
    try:
        lock = _acquire(private_folder(worker.folder) / worker.id)
    except OSError as error:
        raise StorageError(f"Cannot write in {worker.folder}: {error.strerror}") from error
    try:
        yield worker
    finally:
        _release(lock)


def register(tx: Tx, worker: str, attended_session: str | None) -> None:
    tx.execute("INSERT INTO workers (id, attended_session) VALUES (?, ?)", worker, attended_session)


def others(tx: Tx, worker: str) -> list[str]:
    return [row["id"] for row in tx.rows("SELECT id FROM workers WHERE id <> ?", worker)]


def unregister(tx: Tx, worker: str) -> None:
    """Foreign keys free all that the worker had claimed."""
    tx.execute("DELETE FROM workers WHERE id = ?", worker)


@contextmanager
def _holding(path: Path) -> Iterator[None]:
    lock = _acquire(path)
    try:
        yield
    finally:
        _release(lock)


def _acquire(path: Path) -> BaseFileLock:
    lock = FileLock(path, mode=0o600, thread_local=False)
    lock.acquire(blocking=False)
    return lock


def _release(lock: BaseFileLock) -> None:
    lock.release()
    with suppress(OSError):
        Path(lock.lock_file).unlink()
