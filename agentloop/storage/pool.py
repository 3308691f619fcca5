"""The connections on which reads and scoped writes run side by side, each on a thread."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import anyio

from agentloop.storage.database import T
from agentloop.storage.postgres_connection import StoreConnection, UnreachableError
from agentloop.storage.postgres_tx import NeedsExclusive

_SIZE = 8
_REST_SECONDS = 1


class ConnectionPool:
    def __init__(self, new_connection: Callable[[], StoreConnection]) -> None:
        self._free = [new_connection() for _ in range(_SIZE)]
        """The one used last is used next, so that the others connect only under load."""
        self._threads = ThreadPoolExecutor(_SIZE, "agentloop-store")
        self._running: set[asyncio.Task[Any]] = set()
        self._last_in: dict[str, asyncio.Task[Any]] = {}
        self._resting_until = -math.inf

    async def run(
        self, use: Callable[[StoreConnection], T], otherwise: Callable[[], Awaitable[T]], scope: Collection[str] = ()
    ) -> T:
        """`otherwise` takes over if `use` needs the exclusive lock, or if the server gives no further connection.

        Work whose scopes overlap runs in order, and the next starts only once the caller has its result. So a turn
        never ends before its sender has begun to wait, and a chat that is stuck occupies one connection.
        """
        earlier = {self._last_in[name] for name in scope if name in self._last_in}
        task = asyncio.create_task(self._run(earlier, use, otherwise))
        self._running.add(task)
        self._last_in.update(dict.fromkeys(scope, task))
        task.add_done_callback(lambda _: self._forget(task, scope))
        with anyio.CancelScope(shield=True):
            await asyncio.shield(task)
        return task.result()

    async def aclose(self) -> None:
        if self._running:
            await asyncio.wait(self._running)
        await anyio.to_thread.run_sync(self._threads.shutdown)
        for connection in self._free:
            connection.close()

    async def _run(
        self,
        earlier: set[asyncio.Task[Any]],
        use: Callable[[StoreConnection], T],
        otherwise: Callable[[], Awaitable[T]],
    ) -> T:
        if earlier:
            await asyncio.wait(earlier)
            earlier.clear()
        results = await asyncio.get_running_loop().run_in_executor(self._threads, self._use, use)
        return results[0] if results else await otherwise()

    def _use(self, use: Callable[[StoreConnection], T]) -> list[T]:
        """Empty if it was not done."""
        if time.monotonic() < self._resting_until:
            return []
        connection = self._free.pop()
        try:
            return [use(connection)]
        except UnreachableError:
            self._resting_until = time.monotonic() + _REST_SECONDS
            return []
        except NeedsExclusive:
            return []
        finally:
            self._free.append(connection)

    def _forget(self, task: asyncio.Task[Any], scope: Collection[str]) -> None:
        self._running.discard(task)
        for name in scope:
            if self._last_in.get(name) is task:
                del self._last_in[name]
