"""A consistent copy of a SQLite store that is in use."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from agentloop.errors import StorageError
from agentloop.storage.files import private_file


def back_up(store: Path, target: Path) -> None:
    """Writers do not wait. The target appears whole and checked, or not at all."""
    draft = target.with_name(f".{target.name}.{os.getpid()}.tmp")
    try:
        with closing(sqlite3.connect(f"{store.absolute().as_uri()}?mode=rw", uri=True, timeout=30)) as source:
            source.execute("VACUUM INTO ?", [str(private_file(draft))])
        with closing(sqlite3.connect(draft)) as copy:
            if (verdict := copy.execute("PRAGMA quick_check").fetchone()[0]) != "ok":
                raise StorageError(f"The copy of {store} is damaged: {verdict}")
        with draft.open("rb") as written:
            os.fsync(written.fileno())
        draft.replace(target)
    except (sqlite3.Error, OSError) as error:
        raise StorageError(f"Cannot copy {store} to {target}: {getattr(error, 'strerror', None) or error}.") from None
    finally:
        draft.unlink(missing_ok=True)
