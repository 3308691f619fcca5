"""Copies a SQLite store into an empty PostgreSQL database, and verifies the copy before it commits."""

import hashlib
import sqlite3
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

import psycopg
from psycopg.rows import tuple_row

from agentloop.errors import StorageError
from agentloop.storage.pipeline import Connection
from agentloop.storage.postgres import begin_writing
from agentloop.storage.postgres_connection import connect, explained
from agentloop.storage.schema import FORMAT_VERSION, sqlite_columns, tables_of

_SIGNS_OF_USE = ("sessions", "facts", "erasures", "workers")


def move(store: Path, url: str, progress: Callable[[str, int], None]) -> int:
    """Both must be at the current format. Nothing can write to either meanwhile. Returns the number of rows."""
    with closing(sqlite3.connect(store, timeout=30, isolation_level=None)) as source, connect(url) as target:
        try:
            source.execute("BEGIN IMMEDIATE")
            begin_writing(target)
            if source.execute("SELECT 1 FROM workers").fetchone():
                raise StorageError(f"A process is using {store}. Stop it first.")
            if any(target.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone() for table in _SIGNS_OF_USE):
                raise StorageError("The PostgreSQL database is in use already. Name an empty one.")
            total, tables = 0, tables_of(FORMAT_VERSION)
            for table, columns in tables.items():
                progress(table, rows := _copy(source, target, table, columns))
                total += rows
            for table, last_id in source.execute("SELECT name, seq FROM sqlite_sequence WHERE seq > 0"):
                if table in tables:
                    _continue_ids(target, table, last_id)
            target.commit()
        except psycopg.Error as error:
            raise StorageError(f"{explained(error)} Nothing was moved.") from None
        except sqlite3.Error as error:
            raise StorageError(f"Cannot read {store}: {error}. Nothing was moved.") from None
    return total


def left_behind(store: Path) -> list[str]:
    """The tables and columns that someone else added."""
    ours = tables_of(FORMAT_VERSION)
    with closing(sqlite3.connect(store, timeout=30)) as source:
        others = [(table, column) for table, column in sqlite_columns(source) if column not in ours.get(table, ())]
    return sorted({f"{table}.{column}" if table in ours else table for table, column in others})


def _copy(source: sqlite3.Connection, target: Connection, table: str, names: Sequence[str]) -> int:
    columns = ", ".join(f'"{name}"' for name in names)
    query = f"SELECT {columns} FROM {table}"
    if target.execute(f"SELECT 1 FROM {table} LIMIT 1").fetchone():
        target.execute(f"DELETE FROM {table}")  # What a start with no messages leaves, such as the allow lists.
    with target.cursor().copy(f"COPY {table} ({columns}) FROM STDIN") as copy:
        for row in source.execute(query):
            copy.write_row(row)
    if (written := _digest(target.cursor(row_factory=tuple_row).stream(query))) != _digest(source.execute(query)):
        raise StorageError(f"The copy of the table {table} differs from the original. Nothing was moved.")
    return written[0]


def _digest(rows: Iterable[Sequence[object]]) -> tuple[int, int]:
    """A count, and a hash of every value that does not depend on the rows' order."""
    count = total = 0
    for row in rows:
        count, total = count + 1, total + int.from_bytes(hashlib.sha256(ascii(tuple(row)).encode()).digest())
    return count, total


def _continue_ids(target: Connection, table: str, last_id: int) -> None:
    """An id that was used and deleted is never given out again."""
    target.execute(
        """SELECT setval(pg_get_serial_sequence(%s, attname), %s) FROM pg_attribute
           WHERE attrelid = %s::regclass AND attidentity <> ''""",
        [table, last_id, table],
    )
