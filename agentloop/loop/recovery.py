"""What happens to the work of a process that has gone, and to a message that keeps killing processes.

After one crash every turn resumes at once. A message that was running in two crashes is a suspect: suspects run one at
a time, with other work held back for a moment, so that the next crash shows whose it is. Three of those set it aside.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from pathlib import Path

import anyio

from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Outcome, Reply
from agentloop.errors import StorageError
from agentloop.loop.journal import STOPPED
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker

SUSPECT_AFTER_CRASHES = 2
_STRIKES = 3
_LONGEST_HOLD_SECONDS = 5
_SET_ASIDE = Reply(
    "Your message was set aside: the agent crashed three times while working on it. "
    "It is kept in the transcript, and will not be tried again.",
    Outcome.SET_ASIDE,
)


def refusal_to_run(entry: Entry) -> Reply | None:
    if entry.stopped_by:
        return STOPPED
    return _SET_ASIDE if entry.strikes >= _STRIKES else None


@asynccontextmanager
async def registered_worker(db: Database, data_dir: Path, only_session: str | None) -> AsyncIterator[Worker]:
    with workers.living_worker(data_dir, only_session) as worker:
        await db.write(workers.register, worker.id)
        try:
            yield worker
        finally:
            with suppress(StorageError):
                await db.write(_release_worker, worker.id, crashed=False)


async def release_dead_workers(db: Database, worker: Worker) -> None:
    for other in await db.read(workers.others, worker.id):
        if not worker.sees_alive(other):
            await db.write(_release_worker, other, crashed=True)


def _release_worker(tx: Tx, worker: str, *, crashed: bool) -> None:
    running = inbox.running_in(tx, worker)
    for entry in running:
        beside = [other for other in running if other is not entry]
        # A suspect that crashes late is joined by fresh traffic, which must not shield it for ever.
        only_suspect = entry.crashes >= SUSPECT_AFTER_CRASHES and not any(other.crashes for other in beside)
        inbox.suspend(tx, entry, crashed=crashed, strike=crashed and (not beside or only_suspect))
    workers.unregister(tx, worker)


class Quarantine:
    def __init__(self) -> None:
        self._suspects: set[str] = set()
        self._one_at_a_time = anyio.Lock()
        self._emptied = anyio.Event()
        self._hold_until = 0.0

    def suspect(self, session: str) -> None:
        if not self._suspects:
            self._emptied = anyio.Event()
            self._hold_until = anyio.current_time() + _LONGEST_HOLD_SECONDS
        self._suspects.add(session)

    @asynccontextmanager
    async def clearance(self, session: str) -> AsyncIterator[None]:
        if session not in self._suspects:
            if self._suspects:
                with anyio.CancelScope(deadline=self._hold_until):
                    await self._emptied.wait()
            yield
            return
        try:
            async with self._one_at_a_time:
                yield
        finally:
            self._suspects.discard(session)
            if not self._suspects:
                self._emptied.set()
