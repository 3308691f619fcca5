"""Runs transactions on a thread of their own. Those that arrive together share one commit."""

import asyncio
import queue
import threading
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Concatenate, Self

import anyio

from agentloop.errors import StorageError
from agentloop.storage.database import P, T, Triggers, Tx
from agentloop.storage.fences import behind_fences

_IDLE_SECONDS = 1
NO_ROOM = "The store cannot be written. Is the disk full?"


@dataclass(slots=True)
class Job:
    work: Callable[[Tx], Any]
    writes: bool
    future: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Batching(ABC):
    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Job | None] = queue.SimpleQueue()
        self.triggers = Triggers()
        self._stalled_threads: set[int] = set()
        self.is_leaving = False
        self.is_closed = False
        self.ran_out_of_room = False

    @abstractmethod
    def transact(self, batch: Sequence[Job]) -> None:
        """Give each job its result in one transaction, or roll back and raise."""

    @abstractmethod
    def between(self, *, idle: bool) -> None:
        """Called after each round of batches, and each second while there are none."""

    @abstractmethod
    def disconnect(self) -> None: ...

    @asynccontextmanager
    async def running(self) -> AsyncIterator[Self]:
        thread = threading.Thread(
            target=self._serve, args=[asyncio.get_running_loop()], name="agentloop-store", daemon=True
        )
        thread.start()
        try:
            yield self
        finally:
            self.is_leaving = self.is_closed = True
            self._jobs.put(None)
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(thread.join)

    def stop_waiting(self) -> None:
        self.is_leaving = True

    @contextmanager
    def stalled(self) -> Iterator[None]:
        """While a thread waits for the database, new jobs are refused rather than left hanging."""
        self._stalled_threads.add(threading.get_ident())
        try:
            yield
        finally:
            self._stalled_threads.discard(threading.get_ident())

    async def read(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(lambda tx: work(tx, *args, **kwargs), writes=False)

    async def write(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self._submit(behind_fences(self, lambda tx: work(tx, *args, **kwargs)), writes=True)

    async def peek(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await self.read(work, *args, **kwargs)

    async def write_in(
        self, scope: Collection[str], work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        return await self.write(work, *args, **kwargs)

    def polling(self, now: float) -> AbstractAsyncContextManager[None]:
        return nullcontext()

    async def poll(self, look: Callable[[Tx, float], T], now: float) -> T:
        return await self.read(look, now)

    async def check_health(self) -> None:
        """It writes only after a write has found no room, to learn whether there is some again."""
        try:
            if self.ran_out_of_room:
                await self.write(_use_some_room)
                self.ran_out_of_room = False
            else:
                await self.read(lambda tx: tx.value("SELECT 1"))
        except StorageError as error:
            raise StorageError(NO_ROOM if self.ran_out_of_room else "The store does not answer.") from error

    async def _submit(self, work: Callable[[Tx], T], *, writes: bool) -> T:
        self._check_open()
        return await self._queue(work, writes=writes)

    def _check_open(self) -> None:
        if self.is_closed:
            raise StorageError("The store is closed.")
        if self._stalled_threads:
            raise UnavailableError("The store is waiting for its database to come back.")

    async def _queue(self, work: Callable[[Tx], T], *, writes: bool) -> T:
        future: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._jobs.put(Job(work, writes, future))
        with anyio.CancelScope(shield=True):
            await future
        return future.result()

    def _serve(self, loop: asyncio.AbstractEventLoop) -> None:
        waiting: list[Job | None] = []
        while None not in waiting:
            waiting = self._take_waiting()
            for writes in (False, True):
                if batch := [job for job in waiting if job and job.writes == writes]:
                    self._run(batch)
                    loop.call_soon_threadsafe(_report, batch)
            self.between(idle=not waiting)
        self.disconnect()

    def _take_waiting(self) -> list[Job | None]:
        try:
            waiting = [self._jobs.get(timeout=_IDLE_SECONDS)]
        except queue.Empty:
            return []
        while not self._jobs.empty():
            waiting.append(self._jobs.get())
        return waiting

    def _run(self, batch: Sequence[Job]) -> None:
        try:
            self.transact(batch)
        except Exception as error:
            # Failures are rare, so finding the culprit this way costs less than a savepoint around every job.
            for job in batch:
                if len(batch) == 1 or isinstance(error, UnavailableError):
                    job.error = error
                else:
                    self._run([job])


class UnavailableError(StorageError):
    """No job is to blame, so none is tried alone."""


def _use_some_room(tx: Tx) -> None:
    """More than a turn needs, since a small write may fit in what a failed one left."""
    tx.execute_many("INSERT INTO imported (mark) VALUES (?)", [(f"room {each:0500}",) for each in range(200)])
    tx.execute("DELETE FROM imported WHERE mark LIKE 'room %'")


def _report(batch: Sequence[Job]) -> None:
    for job in batch:
        if job.future.cancelled():
            continue
        if job.error:
            job.future.set_exception(job.error)
        else:
            job.future.set_result(job.result)
