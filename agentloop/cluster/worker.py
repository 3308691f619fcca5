"""A worker's part among others on PostgreSQL: it takes the sessions that are handed out, and hears of their turns."""

from collections.abc import Sequence

import anyio

from agentloop.admin.parts import Parts
from agentloop.bus import inbox
from agentloop.bus.inbox import Entry, Runnable
from agentloop.cluster.relay import EventBatch
from agentloop.dispatch.lanes import Lanes
from agentloop.storage.database import Tx

_SWEEP_SECONDS, _MOST_SWEPT = 10, 200


class ClusterWorker:
    def __init__(self, parts: Parts, lanes: Lanes) -> None:
        self._parts = parts
        self._lanes = lanes
        self._taking = anyio.CancelScope()
        self._next_sweep = 0.0

    async def run(self) -> None:
        """Until cancelled."""
        parts = self._parts
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(
                parts.db.listen, parts.worker.id, lambda text: parts.bus.callers.hear(EventBatch.read(text))
            )
            with self._taking:
                await parts.db.take_sessions(self)

    def stop_taking(self) -> None:
        """The chats that are running here are finished, since this may be the last worker."""
        self._taking.cancel()
        self._lanes.runs_on = True

    async def hand_out_again(self, keys: Sequence[str]) -> None:
        """A job can be lost, as when the message before it was erased."""

        def hand_out(tx: Tx) -> None:
            for key in keys[:_MOST_SWEPT]:
                inbox.hand_out(tx, key, again=True)

        if keys and anyio.current_time() >= self._next_sweep:
            self._next_sweep = anyio.current_time() + _SWEEP_SECONDS
            await self._parts.db.write(hand_out)

    def room(self, *, for_subagents: bool) -> int:
        return self._lanes.room_for_jobs(for_subagents=for_subagents)

    async def serve(self, session: str) -> bool:
        head = await self._parts.db.read(inbox.head, session)
        # Whoever holds the session hands it out again when its turn ends.
        return head is None or head.worker is not None or await self._run_from(head)

    async def stop(self, session: str) -> bool:
        head = await self._parts.db.read(inbox.head, session)
        return head is None or head.worker not in (None, self._parts.worker.id) or await self._run_from(head)

    async def _run_from(self, head: Entry) -> bool:
        """False if the message is still nobody's."""
        entry = Runnable(head.id, head.session, head.person, bool(head.stopped_by), head.crashes, bool(head.worker))
        if not await self._lanes.run_job(entry):
            return True
        left = await self._parts.db.read(inbox.head, head.session)
        return left is None or left.id != head.id or left.worker is not None
