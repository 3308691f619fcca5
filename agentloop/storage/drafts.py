"""A hidden folder in which to write something that must appear whole. It is locked for as long as it is in use."""

import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from agentloop.storage.files import locked

_PREFIX = ".agentloop-partial-"
_in_use: set[Path] = set()


@contextmanager
def draft_folder(parent: Path) -> Iterator[Path]:
    remove_abandoned(parent)
    folder = parent / f"{_PREFIX}{uuid.uuid4().hex}"
    _in_use.add(folder)
    try:
        with locked(_lock_of(folder)):
            try:
                folder.mkdir(mode=0o700)
                yield folder
            finally:
                shutil.rmtree(folder, ignore_errors=True)
    finally:
        _in_use.discard(folder)


def remove_abandoned(parent: Path) -> None:
    """Those of processes that were killed."""
    for folder in {each.with_suffix("") for each in parent.glob(f"{_PREFIX}*")}:
        with suppress(OSError), locked(_lock_of(folder)):
            shutil.rmtree(folder)


def remove_own() -> None:
    """For a process that is about to end without unwinding."""
    for folder in list(_in_use):
        shutil.rmtree(folder, ignore_errors=True)
        with suppress(OSError):
            _lock_of(folder).unlink()


def _lock_of(folder: Path) -> Path:
    return folder.with_suffix(".lock")
