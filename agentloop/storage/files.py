"""Folders and files that only their owner can read."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout


def private_folder(path: Path) -> Path:
    path.mkdir(mode=0o700, parents=True, exist_ok=True)
    # A folder that holds other things is the user's to share; our files in it are private all the same.
    if path.stat().st_mode & 0o077 and path.stat().st_uid == _user(path) and not any(path.iterdir()):
        path.chmod(0o700)
    return path


def private_file(path: Path) -> Path:
    # An existing file is never opened here: closing any handle on a database drops the process's locks on it.
    if not path.exists():
        os.close(os.open(path, os.O_CREAT | os.O_WRONLY, 0o600))
    elif path.stat().st_mode & 0o077:
        path.chmod(0o600)
    return path


@contextmanager
def locked(path: Path, wait_seconds: float = 0) -> Iterator[None]:
    """The file is there only while it is locked."""
    lock = FileLock(path, mode=0o600, thread_local=False)
    lock.acquire(timeout=wait_seconds)
    try:
        yield
    finally:
        lock.release()
        with suppress(OSError):
            path.unlink()


def is_locked(path: Path) -> bool:
    try:
        with locked(path):
            return False
    except Timeout:
        return True


def _user(path: Path) -> int:
    return os.getuid() if hasattr(os, "getuid") else path.stat().st_uid


def history_file(data_dir: Path, session: str) -> Path:
    """Where a front end keeps what was typed in a session. It is deleted with the session."""
    return data_dir / "history" / hashlib.sha256(session.encode()).hexdigest()[:16]


def input_history(data_dir: Path, session: str) -> Path:
    """`history_file`, created for its owner alone."""
    path = history_file(data_dir, session)
    return private_file(private_folder(path.parent) / path.name)
