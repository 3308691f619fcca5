"""PgQueuer hands sessions out to workers. A job says only "look at this session": the inbox is the truth."""

import asyncio
import itertools
import math
from collections.abc import Callable
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from typing import Any, Protocol, cast

import anyio
import psycopg
from loguru import logger
from pgqueuer import Job, JobId, PsycopgDriver, Queries, QueueManager, RetryRequested
from pgqueuer.db import Driver, SyncPsycopgDriver
from pgqueuer.queries import SyncQueries

from agentloop.sessions.session import is_child
from agentloop.storage.database import Tx

_CHATS, _SUBAGENTS = "agentloop_chat", "agentloop_subagent"
_SECOND = timedelta(seconds=1)
_HEARTBEAT_TIMEOUT = 8 * _SECOND
_LOOK_EVERY = 4 * _SECOND
"""For jobs that no notification announces: those of a worker that died before it had claimed their message."""
_BATCH = 10
_CLOSING_SECONDS = 0.2
_PRUNE_EVERY_SECONDS = 60


class JobTaker(Protocol):
    def room(self, *, for_children: bool) -> int:
        """The most sessions of that kind that it can be serving."""

    async def serve(self, session: str) -> bool:
        """Run a session's next turn, unless another job does. False asks for a retry."""


class _Installing:
    """A driver that blocks, on the connection of a migration."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    async def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        return SyncPsycopgDriver(self._connection).fetch(query, *args)

    async def execute(self, query: str, *args: object) -> str:
        return psycopg.RawCursor(self._connection).execute(query, args or None).statusmessage or ""


class _Deferring:
    """A driver whose statement travels with the commit of a transaction. So it learns no job's id."""

    def __init__(self, tx: Tx) -> None:
        self._tx = tx

    def fetch(self, query: str, *args: object) -> list[dict[str, object]]:
        self._tx.defer(query, *args)
        return []


def install(connection: psycopg.Connection[Any]) -> None:
    async def unless_installed(queries: Queries) -> None:
        if not await queries.schema_is_installed():
            await queries.install()

    asyncio.run(unless_installed(Queries(cast(Driver, _Installing(connection)))))


def enqueue(tx: Tx, session: str, priority: int, *, again: bool = False) -> None:
    """A higher priority goes first. With `again`, nothing is added while the last such job is still there."""
    entrypoint, key = _SUBAGENTS if is_child(session) else _CHATS, session if again else None
    SyncQueries(_Deferring(tx)).enqueue(entrypoint, session.encode(), priority, dedupe_key=key, on_conflict="skip")


async def take_jobs(options: dict[str, Any], taker: JobTaker) -> None:
    """Until cancelled, and across restarts of the database."""
    while True:
        try:
            async with AsyncExitStack() as stack:
                await _manage(_Driver(await _connect(stack, options), await _connect(stack, options)), taker)
        except psycopg.Error as error:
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


class _WithinRoom(Queries):
    """It takes only as many jobs of each kind as can start at once, and leaves the rest to other workers.

    PgQueuer's own limit is fixed, whereas a turn that waits for an approval gives up its place.
    """

    def __init__(self, driver: _Driver, room: Callable[[str], int]) -> None:
        super().__init__(driver)
        self._room = room
        self.taken: dict[str, dict[JobId, float]] = {_CHATS: {}, _SUBAGENTS: {}}
        """Until when each job counts. PgQueuer drops one that it finds running here, so its handler may never start."""

    async def dequeue(self, batch_size: int, entrypoints: dict[Any, Any], *args: Any, **kwargs: Any) -> list[Job]:
        now = anyio.current_time()
        for name, taken in self.taken.items():
            self.taken[name] = {job_id: until for job_id, until in taken.items() if until > now}
        rooms = {name: room for name in entrypoints if (room := self._room(name) - len(self.taken[name])) > 0}
        if not rooms:
            return []
        wanted = {name: entrypoints[name] for name in rooms}
        for job in (jobs := await super().dequeue(min(batch_size, *rooms.values()), wanted, *args, **kwargs)):
            self.taken[job.entrypoint].setdefault(job.id, anyio.current_time() + 1)
        return jobs


async def _manage(driver: _Driver, taker: JobTaker) -> None:
    queries = _WithinRoom(driver, lambda name: taker.room(for_children=name == _SUBAGENTS))
    manager, serving = QueueManager(queries), set[anyio.CancelScope]()

    @manager.entrypoint(_CHATS)
    @manager.entrypoint(_SUBAGENTS)
    async def handle(job: Job) -> None:
        queries.taken[job.entrypoint][job.id] = math.inf
        serving.add(scope := anyio.CancelScope())
        try:
            with scope:
                if manager.shutdown.is_set() or not await taker.serve((job.payload or b"").decode()):
                    raise RetryRequested(_SECOND)
        finally:
            serving.discard(scope)
            queries.taken[job.entrypoint].pop(job.id, None)

    running = asyncio.create_task(
        manager.run(_LOOK_EVERY, _BATCH, heartbeat_timeout=_HEARTBEAT_TIMEOUT, log_aggregation_interval=timedelta())
    )
    try:
        for seconds in itertools.count():
            if (await asyncio.wait([running], timeout=1))[0] or driver.is_lost:
                break
            if seconds % _PRUNE_EVERY_SECONDS == 0:
                with suppress(psycopg.Error):
                    await queries.clear_queue_log([_CHATS, _SUBAGENTS])
        if running.done() and not running.cancelled() and isinstance(error := running.exception(), RuntimeError):
            logger.warning("Upgrading the job queue's tables, which this version of PgQueuer refuses: {}", error)
            await queries.upgrade()
    finally:
        manager.shutdown.set()
        driver.shutdown.set()
        for scope in serving:
            scope.cancel()
        with anyio.CancelScope(shield=True):
            await asyncio.wait([running], timeout=_CLOSING_SECONDS)
        running.cancel()
        running.add_done_callback(lambda task: task.cancelled() or task.exception())
