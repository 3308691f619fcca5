"""A worker's part among others on PostgreSQL: it takes the sessions that are handed out, and hears of stops."""

from collections.abc import Sequence
from contextlib import suppress

import anyio

from agentloop.background import Background
from agentloop.bus import inbox
from agentloop.errors import StorageError
from agentloop.loop.lanes import Lanes
from agentloop.loop.parts import Parts
from agentloop.storage.database import Tx

_SWEEP_SECONDS, _MOST_SWEPT = 10, 200
_STOP_POLL_SECONDS = 0.1


class Sharing:
    def __init__(self, parts: Parts, lanes: Lanes, work: Background) -> None:
        self._parts = parts
        self._lanes = lanes
        self._work = work
        self._taking = anyio.CancelScope()
        self._next_sweep = 0.0

    async def run(self) -> None:
        """Until cancelled."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._watch_for_stops)
            with self._taking:
                await self._parts.db.take_sessions(self._serve, 2 * self._parts.config.agent.max_concurrent_turns)

    def stop_taking(self) -> None:
        self._taking.cancel()

    async def hand_out_again(self, keys: Sequence[str]) -> None:
        """A job can be lost, as when the message before it was erased."""

        def hand_out(tx: Tx) -> None:
            for key in keys[:_MOST_SWEPT]:
                tx.hand_out(key)

        if keys and anyio.current_time() >= self._next_sweep:
            self._next_sweep = anyio.current_time() + _SWEEP_SECONDS
            await self._parts.db.write(hand_out)

    async def _serve(self, key: str) -> bool:
        db = self._parts.db
        if (head := await db.read(inbox.head, key)) and head.worker is None:
            await self._lanes.run_through(inbox.Runnable(head.id, key, head.person, False, head.crashes, False))
            return (left := await db.read(inbox.head, key)) is None or left.id != head.id or left.worker is not None
        return True  # Whoever holds the session goes on to the messages behind.

    async def _watch_for_stops(self) -> None:
        """Learn sooner than a tick would of a /stop that another worker took."""
        parts = self._parts
        while True:
            await anyio.sleep(_STOP_POLL_SECONDS)
            with suppress(StorageError):
                for entry in await parts.db.read(inbox.stopped_in, parts.worker.id) if self._work.busy else ():
                    self._lanes.interrupt(entry.session, entry.id)
