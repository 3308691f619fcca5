"""Consistent copies of a SQLite store that is in use."""

import glob
import os
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from agentloop.errors import StorageError
from agentloop.storage import damage, drafts
from agentloop.storage.files import private_file

_STEPS_BETWEEN_SIGNALS = 10_000


def back_up(store: Path, target: Path) -> None:
    """Writers do not wait. The target appears whole and checked, or not at all."""
    try:
        damage.check_size(store)
        _remove_old_drafts(target)
        with drafts.draft_folder(target.parent) as folder:
            with closing(_connect(store)) as source:
                source.execute("VACUUM INTO ?", [str(draft := private_file(folder / "copy"))])
            with closing(_connect(draft)) as copy:
                if (verdict := copy.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                    raise StorageError(f"The copy of {store} is damaged: {verdict}")
            with draft.open("rb") as written:
                os.fsync(written.fileno())
            draft.replace(target)
    except (sqlite3.Error, OSError) as error:
        if damage.is_damage(error):
            raise damage.damaged(error) from None
        raise StorageError(f"Cannot copy {store} to {target}: {getattr(error, 'strerror', None) or error}.") from None


def copy_before_migration(store: Path, version: int) -> None:
    back_up(store, store.with_name(f"{store.name}.format-{version}"))


def migration_copies(store: Path) -> list[Path]:
    return sorted(store.parent.glob(f"{store.name}.format-[0-9]*"))


def remove_migration_copies(store: Path) -> None:
    drafts.remove_abandoned(store.parent)
    for copy in migration_copies(store):
        try:
            copy.unlink(missing_ok=True)
        except OSError as error:
            raise StorageError(f"Cannot remove {copy}, a copy of the store: {error.strerror}.") from None


def _connect(path: Path) -> sqlite3.Connection:
    connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=rw", uri=True, timeout=30)
    # Python handles a signal only while Python code runs.
    connection.set_progress_handler(lambda: 0, _STEPS_BETWEEN_SIGNALS)
    return connection


def _remove_old_drafts(target: Path) -> None:
    """The first release wrote its drafts under these names."""
    for name in (glob.escape(target.name), "agentloop-[0-9]*.db"):
        for ending in ("tmp", "tmp-journal"):
            for draft in target.parent.glob(f".{name}.[0-9]*.{ending}"):
                with suppress(OSError):
                    draft.unlink()
