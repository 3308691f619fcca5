"""One connection to PostgreSQL, and the locks under which its transactions run.

An exclusive write holds the lock `writing`. A scoped write holds it shared, and then a lock for each name in its scope.
"""

import hashlib
import math
import time
import uuid
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.rows import dict_row
from psycopg.types.numeric import IntLoader

from agentloop.errors import ConfigError, StorageError
from agentloop.storage.batching import Batching, UnavailableError
from agentloop.storage.database import T, Tx
from agentloop.storage.pipeline import Connection, Pipeline
from agentloop.storage.postgres_tx import NotFetched, PostgresTx

ADVISORY_LOCKS = """SELECT pid, classid::bigint << 32 | objid::bigint AS key FROM pg_locks WHERE locktype = 'advisory'
                    AND granted AND database = (SELECT oid FROM pg_database WHERE datname = current_database())"""
MOST_TRIES = 6
_WRITERS = f"pg_stat_activity WHERE pid IN (SELECT pid FROM ({ADVISORY_LOCKS}) locks WHERE key = ?)"
_SESSION = """SET idle_in_transaction_session_timeout = '5s'; SET lock_timeout = '5s'; SET tcp_user_timeout = '8s';
              SET jit = off"""
_CONNECTING = {"connect_timeout": 5, "tcp_user_timeout": 10_000, "keepalives_idle": 5, "keepalives_interval": 1}
_MARK = "INSERT INTO agentloop_commits VALUES (?, ?, now()) ON CONFLICT (process) DO UPDATE SET made_at = now()"
_RECONNECT_SECONDS = 0.25
_FIRST_QUEUE_SECONDS, _WAIT_SECONDS, _LOOK_SECONDS = 0.25, 5, 0.05


class UnreachableError(UnavailableError):
    """No connection could be opened, so nothing was done."""


def connection_options(url: str) -> dict[str, Any]:
    try:
        given = psycopg.conninfo.conninfo_to_dict(url)
    except psycopg.Error:
        raise ConfigError("`database_url` is not of the form postgresql://user:password@host:port/database.") from None
    return {**_CONNECTING, "application_name": "agentloop", **given, "client_encoding": "utf8"}


def connect(url: str) -> Connection:
    try:
        # psycopg would drop the pipeline's prepared statements along with its own.
        options = {"autocommit": True, "prepare_threshold": None, **connection_options(url)}
        connection = Connection.connect(row_factory=dict_row, **options)
    except psycopg.Error as error:
        raise UnreachableError(f"Cannot reach PostgreSQL: {str(error).splitlines()[0]}") from None
    connection.adapters.register_loader("numeric", IntLoader)  # Only sums of integers have this type.
    return connection


def explained(error: psycopg.Error) -> str:
    """Without the server's details, which quote rows."""
    return f"The store failed: {error.diag.message_primary or str(error).splitlines()[0]}."


def lock_key(name: str) -> int:
    return int.from_bytes(hashlib.sha256(f"agentloop {name}".encode(errors="replace")).digest()[:7])


WRITING = lock_key("writing")


class StoreConnection:
    """It reconnects when it must. One thread at a time uses it."""

    def __init__(self, url: str, store: Batching, on_connect: Callable[[Tx], None]) -> None:
        self._url = url
        self._store = store
        self._on_connect = on_connect
        self._open: tuple[Connection, Pipeline] | None = None
        self._id, self._writes = uuid.uuid4().hex, 0
        self.reconnected_at = -math.inf

    def read(self, work: Callable[[Tx], T]) -> T:
        return self._transact(work, lambda tx, _: tx.defer("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY"))

    def peek(self, work: Callable[[Tx], T]) -> T:
        def in_one_trip(tx: Any) -> T:
            tx.prefetch(work)
            tx.commit()
            return work(tx)

        def in_full(tx: Tx) -> T:
            tx.prefetch(work)
            return work(tx)

        try:
            return self.read(in_one_trip)
        except NotFetched:
            return self.read(in_full)

    def write(self, work: Callable[[Tx], T]) -> T:
        return self._transact(work, self._begin_exclusive, writes=True)

    def write_in(self, scope: Collection[str], work: Callable[[Tx], T]) -> T:
        def begin(tx: PostgresTx, _: int) -> None:
            tx.defer("BEGIN ISOLATION LEVEL READ COMMITTED")
            tx.defer("SELECT pg_advisory_xact_lock_shared(?)", WRITING)
            for key in sorted(lock_key(f"scope {name}") for name in scope):
                tx.defer("SELECT pg_advisory_xact_lock(?)", key)
            self._mark(tx)

        return self._transact(work, begin, writes=True, is_scoped=True)

    def ping(self) -> None:
        with suppress(psycopg.Error, StorageError):
            self._tx().value("SELECT 1")

    def close(self) -> None:
        if self._open:
            self._open[0].close()

    @property
    def _is_lost(self) -> bool:
        return self._open is None or self._open[0].closed

    def _tx(self, *, is_scoped: bool = False) -> PostgresTx:
        if self._open is None or self._is_lost:
            pipeline = Pipeline(connection := connect(self._url))
            try:
                connection.execute(_SESSION)
                self._on_connect(PostgresTx(pipeline))
            except psycopg.Error as error:
                connection.close()
                raise UnreachableError(explained(error)) from None
            if self._open:
                self.reconnected_at = time.monotonic()
            self._open = connection, pipeline
        return PostgresTx(self._open[1], self._store.triggers, is_scoped=is_scoped)

    def _transact(
        self,
        work: Callable[[Tx], T],
        begin: Callable[[PostgresTx, int], None],
        *,
        writes: bool = False,
        is_scoped: bool = False,
    ) -> T:
        """One that finds its connection dead, a lock held too long or a deadlock is tried again."""
        tries = 0
        while True:
            tx, is_committing = self._tx(is_scoped=is_scoped), False
            try:
                begin(tx, tries)
                result = work(tx)
                if writes and not tx.has_begun:
                    tx.flush()  # A lost commit can be looked up only if its marker is known to have arrived.
                is_committing = writes
                tx.commit()
                return result
            except BaseException as error:
                self._roll_back()
                if not isinstance(error, psycopg.Error):
                    raise
                if isinstance(error, psycopg.errors.DiskFull):
                    self._store.ran_out_of_room = True
                is_lost = self._is_lost
                if is_committing and is_lost and self._was_committed():
                    return result
                if has_waited := isinstance(error, psycopg.errors.LockNotAvailable):
                    self._evict_frozen_writers()
                    if writes and not (is_scoped or tx.has_begun):
                        self._outwait_writers()
                tries += 1
                is_anyones = is_lost or has_waited or isinstance(error, psycopg.errors.DeadlockDetected)
                if tries == MOST_TRIES or not is_anyones:
                    raise (UnavailableError if is_anyones else StorageError)(explained(error)) from None

    def _begin_exclusive(self, tx: PostgresTx, tries: int) -> None:
        """While it queues for the lock no scoped write can start, so at first it queues only briefly."""
        limit = "SELECT set_config('lock_timeout', ?, true)"
        tx.defer("BEGIN ISOLATION LEVEL READ COMMITTED")
        tx.defer(limit, f"{min(_FIRST_QUEUE_SECONDS * 2**tries, _WAIT_SECONDS)}s")
        tx.defer("SELECT pg_advisory_xact_lock(?)", WRITING)
        tx.defer(limit, f"{_WAIT_SECONDS}s")
        self._mark(tx)
        tx.flush()

    def _outwait_writers(self) -> None:
        """Wait outside the lock's queue for the transactions that hold it now."""
        with suppress(psycopg.Error, StorageError):
            since, deadline = self._tx().value("SELECT now()"), time.monotonic() + _WAIT_SECONDS
            still_there = f"SELECT 1 FROM {_WRITERS} AND xact_start < ?"
            while time.monotonic() < deadline and self._tx().row(still_there, WRITING, since):
                time.sleep(_LOOK_SECONDS)
        self._evict_frozen_writers()

    def _mark(self, tx: Tx) -> None:
        """Each write leaves its number behind. A transaction's id would not do, since a crash lets it be used again."""
        self._writes += 1
        tx.defer(f"{_MARK}, number = excluded.number", self._id, self._writes)

    def _roll_back(self) -> None:
        if self._open:
            with suppress(psycopg.Error):
                self._open[0].rollback()

    def _was_committed(self) -> bool:
        """The connection was lost during the commit. Nothing may go on, or be done again, until that is known."""
        with self._store.stalled():
            while not self._store.is_leaving:
                with suppress(psycopg.Error, StorageError):
                    tx = self._tx()
                    try:
                        tx.defer("BEGIN ISOLATION LEVEL READ COMMITTED")
                        # This waits for the marker's row, which the lost transaction holds until it has ended.
                        return bool(tx.value(f"{_MARK} RETURNING number", self._id, 0) == self._writes)
                    finally:
                        self._roll_back()
                self._evict_frozen_writers()
                time.sleep(_RECONNECT_SECONDS)
        raise UnavailableError("The connection to PostgreSQL was lost during a commit.")

    def _evict_frozen_writers(self) -> None:
        """The server's own timeouts miss a client that froze in the middle of a statement."""
        with suppress(psycopg.Error, StorageError):
            self._tx().rows(
                f"""SELECT pg_terminate_backend(pid) FROM {_WRITERS}
                    AND wait_event IN ('ClientRead', 'ClientWrite') AND state_change < now() - interval '4 s'""",
                WRITING,
            )
