"""PgQueuer hands sessions out to workers. A job says only "look at this session": the inbox is the truth."""

import asyncio
import itertools
from collections.abc import AsyncGenerator
from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta
from typing import Any, Protocol, cast

import anyio
import psycopg
from loguru import logger
from pgqueuer import Job, PsycopgDriver, Queries, QueueManager
from pgqueuer.adapters.persistence.qb import QueryBuilderEnvironment, QueryQueueBuilder
from pgqueuer.errors import RetryRequested
from pgqueuer.models import CancellationEvent
from pgqueuer.ports.repository import EntrypointExecutionParameter
from pgqueuer.types import Channel, JobId, QueueEntrypoint

from agentloop.errors import StorageError
from agentloop.sessions.session import is_child
from agentloop.storage.database import Database, Tx
from agentloop.storage.postgres import PostgresTx

_CHATS, _SUBAGENTS = QueueEntrypoint("agentloop_chat"), QueueEntrypoint("agentloop_subagent")
_TABLES = QueryQueueBuilder().qualified
_CHANNEL = Channel(QueryQueueBuilder().settings.channel)
_ENQUEUE = QueryQueueBuilder().build_enqueue_query("skip")
_SECOND = timedelta(seconds=1)
_HEARTBEAT_TIMEOUT = 8 * _SECOND
_BATCH = 10
_CLOSING_SECONDS = 0.2
_PRUNE_EVERY_SECONDS = 60


class JobTaker(Protocol):
    def room(self, *, for_children: bool) -> int:
        """The most sessions of that kind that it can be serving."""

    async def serve(self, session: str) -> bool:
        """Run a session's next turn, unless another job does. False asks for a retry."""

    async def stop(self, session: str) -> bool:
        """Its job was cancelled. End what has been stopped, and go on as `serve` does."""


def install(connection: psycopg.Connection[Any]) -> None:
    if not connection.execute("SELECT 1 WHERE to_regclass(%s) IS NOT NULL", [_TABLES.queue_table]).fetchone():
        connection.execute(QueryBuilderEnvironment().build_install_query())


def enqueue(tx: Tx, session: str, priority: int, *, again: bool = False) -> None:
    """A higher priority goes first. With `again`, nothing is added while the last such job is still there."""
    entrypoint = _SUBAGENTS if is_child(session) else _CHATS
    values = [priority], [entrypoint], [session.encode()], [timedelta()], [session if again else None], [None]
    psycopg.RawCursor(cast(PostgresTx, tx).connection).execute(_ENQUEUE, values)


def cancel(tx: Tx, session: str) -> None:
    """PgQueuer's cancellation, sent within the caller's transaction."""
    sql = f"SELECT id FROM {_TABLES.queue_table} WHERE status = 'picked' AND payload = ?"
    for row in tx.rows(sql, session.encode()):
        event = CancellationEvent(
            channel=_CHANNEL, sent_at=datetime.now(UTC), type="cancellation_event", ids=[row["id"]]
        )
        tx.value("SELECT pg_notify(?, ?)", _CHANNEL, event.model_dump_json())


async def take_jobs(db: Database, options: dict[str, Any], taker: JobTaker) -> None:
    """Until cancelled, and across restarts of the database."""
    while True:
        try:
            async with AsyncExitStack() as stack:
                driver = _Driver(await _connect(stack, options), await _connect(stack, options))
                await _manage(db, driver, taker)
        except (psycopg.Error, StorageError) as error:
            logger.trace("The job queue will be reopened: {}", error)
        await anyio.sleep(1)


async def _connect(stack: AsyncExitStack, options: dict[str, Any]) -> psycopg.AsyncConnection:
    connection = await psycopg.AsyncConnection.connect(autocommit=True, **options)
    stack.push_async_callback(connection.close)
    return connection


class _Driver(PsycopgDriver):
    """A psycopg connection that waits for notifications runs no query meanwhile, so queries get another."""

    def __init__(self, listening: psycopg.AsyncConnection, querying: psycopg.AsyncConnection) -> None:
        super().__init__(listening)
        self._queries = PsycopgDriver(querying)
        self._connections = listening, querying

    @property
    def is_lost(self) -> bool:
        return any(each.closed for each in self._connections)

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        return await self._queries.fetch(query, *args)

    async def execute(self, query: str, *args: object) -> str:
        return await self._queries.execute(query, *args)


class _Manager(QueueManager):
    """It takes only as many jobs of each kind as can start at once, and leaves the rest to other workers."""

    def __init__(self, driver: _Driver, taker: JobTaker) -> None:
        super().__init__(Queries(driver))
        self._taker = taker
        self._taken: dict[QueueEntrypoint, set[JobId]] = {_CHATS: set(), _SUBAGENTS: set()}

    async def fetch_jobs(
        self, batch_size: int, global_concurrency_limit: int | None, heartbeat_timeout: timedelta
    ) -> AsyncGenerator[Job, None]:
        while not self.shutdown.is_set() and (rooms := self._rooms()):
            most = min(batch_size, *rooms.values())
            wanted = dict.fromkeys(rooms, EntrypointExecutionParameter(concurrency_limit=0))
            jobs = await self.queries.dequeue(most, wanted, self.queue_manager_id, None, heartbeat_timeout)
            for job in jobs:
                self._taken[job.entrypoint].add(job.id)
                yield job
            if len(jobs) < most:
                return

    def _rooms(self) -> dict[QueueEntrypoint, int]:
        rooms = {}
        for entrypoint, taken in self._taken.items():
            taken.intersection_update(self.job_context)
            if (room := self._taker.room(for_children=entrypoint == _SUBAGENTS) - len(taken)) > 0:
                rooms[entrypoint] = room
        return rooms


async def _manage(db: Database, driver: _Driver, taker: JobTaker) -> None:
    manager = _Manager(driver, taker)

    @manager.entrypoint(_CHATS)
    @manager.entrypoint(_SUBAGENTS)
    async def handle(job: Job) -> None:
        context, session, step = manager.get_context(job.id), (job.payload or b"").decode(), taker.serve
        while not manager.shutdown.is_set():
            with context.cancellation:
                if await step(session):
                    return
                raise RetryRequested(_SECOND)
            # The turn has yet to commit, and the stop may have been meant for a message behind it.
            context.cancellation, step = anyio.CancelScope(), taker.stop

    running = asyncio.create_task(manager.run(_SECOND, _BATCH, heartbeat_timeout=_HEARTBEAT_TIMEOUT))
    try:
        for seconds in itertools.count():
            if (await asyncio.wait([running], timeout=1))[0] or driver.is_lost:
                return
            if seconds % _PRUNE_EVERY_SECONDS == 0:
                await db.write(_prune)
    finally:
        manager.shutdown.set()
        driver.shutdown.set()
        for context in manager.job_context.values():
            context.cancellation.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([running], timeout=_CLOSING_SECONDS)
        running.cancel()
        running.add_done_callback(lambda task: task.cancelled() or task.exception())


def _prune(tx: Tx) -> None:
    for table in (_TABLES.queue_table_log, _TABLES.statistics_table):
        tx.execute(f"DELETE FROM {table} WHERE created < now() - interval '10 minutes'")
