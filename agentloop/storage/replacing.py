"""Puts a checked copy of a backup in the place of a SQLite store, and keeps the store that was there."""

import os
import sqlite3
import tempfile
import time
from contextlib import closing, suppress
from pathlib import Path

from agentloop.errors import StorageError
from agentloop.storage import damage
from agentloop.storage.files import is_locked, private_file
from agentloop.storage.schema import FORMAT_VERSION, check_complete, sqlite_columns
from agentloop.storage.sqlite import WORKERS_FOLDER

_REPLACED = "replaced-"


def copy_checked(backup: Path, target: Path) -> None:
    """The backup is only read."""
    try:
        with closing(read_only(backup)) as source:
            fault = _fault_of(source)
            if not fault:
                source.execute("VACUUM INTO ?", [str(private_file(target))])
    except sqlite3.Error as error:
        fault = f"it is damaged, or no store ({error})" if damage.is_damage(error) else str(error)
    if fault:
        raise StorageError(f"Cannot restore {backup}: {fault}. Nothing was changed.")


def read_only(path: Path) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)


def check_unused(store: Path) -> None:
    """An agent holds a file of its own, which shows even if the store is too damaged to lock."""
    if any(map(is_locked, store.parent.glob(f"{WORKERS_FOLDER}/*"))) or _is_open(store):
        raise StorageError(f"A process is using {store}. Stop it, and restore again. Nothing was changed.")


def replace_store(store: Path, ready: Path) -> Path | None:
    """Returns where the old store is now. At every moment, the store's name is that of a whole one."""
    if _log_of(ready).exists():
        raise StorageError("The restored store could not be written out. Is the disk full? Nothing was changed.")
    _sync(ready)
    check_unused(store)
    real, kept = store.resolve(), None
    if old := [each for each in (real, _log_of(real)) if each.exists()]:
        folder = Path(tempfile.mkdtemp(prefix=time.strftime(f"{_REPLACED}%Y%m%d-%H%M%S-"), dir=real.parent))
        for each in old:
            os.link(each, folder / each.name)
        _sync(folder, real.parent)
        kept = folder / real.name
    for each in (_log_of(real), Path(f"{real}-shm")):
        each.unlink(missing_ok=True)  # The old log would be played into the new store.
    ready.replace(real)
    _sync(real.parent)
    return kept


def replaced_stores(store: Path) -> list[Path]:
    return sorted(store.resolve().parent.glob(f"{_REPLACED}[0-9]*"))


def _fault_of(backup: sqlite3.Connection) -> str | None:
    if (verdict := backup.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
        return f"it is damaged ({verdict.splitlines()[-1]})"
    if (version := backup.execute("PRAGMA user_version").fetchone()[0]) < 1:
        return "it is not a store of agentloop"
    if version > FORMAT_VERSION:
        return f"a newer version of agentloop wrote it (format {version}; this one reads up to {FORMAT_VERSION})"
    try:
        check_complete(version, "", sqlite_columns(backup))
    except StorageError:
        return f"it lacks tables or columns of format {version}"
    return None


def _is_open(store: Path) -> bool:
    """If nobody has it open, this also folds its log into its file."""
    with suppress(StorageError, FileNotFoundError):
        damage.check_size(store)
        try:
            with closing(sqlite3.connect(store, timeout=1, isolation_level=None)) as connection:
                connection.execute("PRAGMA locking_mode = EXCLUSIVE")
                connection.execute("BEGIN EXCLUSIVE")
        except sqlite3.Error as error:
            return error.sqlite_errorname.startswith("SQLITE_BUSY")
    return False


def _log_of(path: Path) -> Path:
    return Path(f"{path}-wal")


def _sync(*paths: Path) -> None:
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
