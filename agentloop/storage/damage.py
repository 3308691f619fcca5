"""Finds damage in a SQLite store's file."""

import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import anyio

from agentloop.errors import StorageError

_SMALLEST_PAGE_BYTES = 512
_REST_PER_SECOND_OF_CHECKING = 100
_LONGEST_WAIT_SECONDS = 0.5


def damaged(cause: object) -> StorageError:
    return StorageError(
        f"The store is damaged: {cause}. Stop agentloop and restore a backup with `agentloop restore FILE`."
    )


def is_damage(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorname", "").startswith(("SQLITE_CORRUPT", "SQLITE_NOTADB"))


def check_size(path: Path) -> None:
    """SQLite would take an emptied file for a new database, and delete its log."""
    if (size := path.stat().st_size) < _SMALLEST_PAGE_BYTES:
        raise damaged(f"{path.name} has been cut to {size} bytes (delete it only if you want a new, empty store)")


def check_pages(path: Path, *, indexes_too: bool) -> None:
    """On a connection of its own, whose cache hides nothing. Writers do not wait."""
    if not path.exists():
        raise damaged(f"{path.name} is gone")
    check_size(path)
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True, timeout=30)) as connection:
            (verdict,) = connection.execute(f"PRAGMA {'integrity' if indexes_too else 'quick'}_check(1)").fetchone()
    except sqlite3.Error as error:
        if is_damage(error):
            raise damaged(error) from None
        raise
    if verdict != "ok":
        raise damaged(verdict.splitlines()[-1])


class DamageWatch:
    """Checks the file when asked, but spends at most a hundredth of the time on it. Damage is never forgotten."""

    def __init__(self, path: Path) -> None:
        self.found: str | None = None
        self._path = path
        self._thread: threading.Thread | None = None
        self._due_at = 0.0

    async def look(self) -> None:
        """A long check goes on behind, and a later call has its result."""
        if not self.found and time.monotonic() >= self._due_at and not (self._thread and self._thread.is_alive()):
            self._thread = threading.Thread(target=self._check, name="agentloop-store-check", daemon=True)
            self._thread.start()
            await anyio.to_thread.run_sync(self._thread.join, _LONGEST_WAIT_SECONDS)
        if self.found:
            raise StorageError(self.found)

    def _check(self) -> None:
        started = time.monotonic()
        try:
            with suppress(sqlite3.Error, OSError):  # A busy or full store is not a damaged one.
                check_pages(self._path, indexes_too=False)
        except StorageError as error:
            self.found = str(error)
        self._due_at = started + (time.monotonic() - started) * _REST_PER_SECOND_OF_CHECKING
