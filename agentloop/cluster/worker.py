"""A worker's part among others on PostgreSQL: it takes the sessions that are handed out, and hears of their turns."""

import json
from collections.abc import Sequence
from typing import cast

import anyio

from agentloop.bus import inbox
from agentloop.bus.inbox import Entry, Runnable
from agentloop.bus.replies import Replies
from agentloop.cluster import job_queue, notifications
from agentloop.cluster.relay import EventBatch
from agentloop.cluster.replies import ClusterCallers
from agentloop.dispatch.lanes import Lanes
from agentloop.storage.database import Database, Tx
from agentloop.storage.postgres_connection import connection_options
from agentloop.storage.workers import Worker

_SWEEP_SECONDS, _MOST_SWEPT = 10, 200


def announce_stop(tx: Tx, stop: inbox.StopRequested) -> None:
    """A message that no worker holds yet is closed by whichever claims it, or by a tick."""
    if stop.entry.worker:
        notifications.tell(tx, stop.entry.worker, json.dumps(["stop", stop.entry.session, stop.entry.id]))


class ClusterWorker:
    def __init__(self, url: str, db: Database, worker: Worker, lanes: Lanes, replies: Replies) -> None:
        self._options = connection_options(url)
        self._db = db
        self._worker = worker
        self._lanes = lanes
        self._callers = cast(ClusterCallers, replies.callers)
        self._taking = anyio.CancelScope()
        self._next_sweep = 0.0

    async def run(self) -> None:
        """Until cancelled."""
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(notifications.listen, self._options, self._worker.id, self._hear)
            with self._taking:
                await job_queue.take_jobs(self._options, self)

    def stop_taking(self) -> None:
        """The chats that are running here are finished, since this may be the last worker."""
        self._taking.cancel()
        self._lanes.runs_on = True

    async def hand_out_again(self, keys: Sequence[str]) -> None:
        """A job can be lost, as when the message before it was erased."""

        def hand_out(tx: Tx) -> None:
            for key in keys[:_MOST_SWEPT]:
                job_queue.enqueue(tx, key, 0, again=True)

        if keys and anyio.current_time() >= self._next_sweep:
            self._next_sweep = anyio.current_time() + _SWEEP_SECONDS
            await self._db.write_in(["job queue"], hand_out)

    def room(self, *, for_children: bool) -> int:
        return self._lanes.room_for_jobs(for_children=for_children)

    async def serve(self, session: str) -> bool:
        head = await self._db.peek(inbox.head, session)
        # Whoever holds the session hands it out again when its turn ends.
        # One with `deps` of its own is left to the tick of whichever worker has them.
        return head is None or head.worker is not None or head.options.own_deps or await self._run_from(head)

    def _hear(self, text: str) -> None:
        match json.loads(text):
            case ["stop", session, entry_id]:
                self._lanes.interrupt(session, entry_id)
            case _:
                self._callers.hear(EventBatch.read(text))

    async def _run_from(self, head: Entry) -> bool:
        """False if the message is still nobody's."""
        entry = Runnable(head.id, head.session, head.person, bool(head.stopped_by), head.crashes, bool(head.worker))
        if not await self._lanes.run_job(entry):
            return True
        left = await self._db.peek(inbox.head, head.session)
        return left is None or left.id != head.id or left.worker is not None
