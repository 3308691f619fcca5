"""What happens to the work of a process that has gone, and to a message that keeps killing processes.

After one crash every turn resumes at once. A message that was running in two crashes is a suspect. Suspects start one
at a time, with other work held back for a moment, so that the next crash shows whose it is. Three of those set it
aside. Each has the process to itself only briefly, but for twice as long after each further crash, and the one that
started last before a crash goes first.
"""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field

import anyio

from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.errors import StorageError
from agentloop.events import STOPPED, Outcome, Reply
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.values import internal_value

SUSPECT_AFTER_CRASHES = 2
_STRIKES = 3
_LONGEST_HOLD_SECONDS = 5
_FIRST_TRIAL_SECONDS = 1
_MOST_TRIALS_AWAITED = 5
_SET_ASIDE = Reply(
    "Your message was set aside: the agent crashed three times while working on it. "
    "It is kept in the transcript, and will not be tried again.",
    Outcome.SET_ASIDE,
)


@internal_value
class WorkerLeft:
    worker: str


def refusal_to_run(entry: Entry) -> Reply | None:
    if entry.stopped_by:
        return STOPPED
    return _SET_ASIDE if entry.strikes >= _STRIKES else None


@asynccontextmanager
async def registered_worker(db: Database, worker: Worker) -> AsyncIterator[Worker]:
    async with db.presence(worker.id):
        await db.write(workers.register, worker)
        try:
            yield worker
        finally:
            with suppress(StorageError):
                await db.write(_release_worker, worker.id, crashed=False)


@internal_value
class _Absences:
    db: Database
    own: Worker | None

    def __call__(self, tx: Tx, now: float = 0) -> tuple[bool, list[str]]:
        """Whether `own` has been given up, and the others that have gone."""
        own = self.own and self.own.id
        tx.prefetch(workers.registered, lambda tx: self.db.is_present(tx, ""))
        known = workers.registered(tx)
        return own not in (None, *known), [each for each in known if each != own and not self.db.is_present(tx, each)]


async def release_dead_workers(db: Database, own: Worker | None = None) -> bool:
    """True if `own` had itself been given up for dead, as after a freeze. It then joins again, holding nothing."""
    look = _Absences(db, own)

    def release(tx: Tx) -> bool:
        was_given_up, dead = look(tx)
        for each in dead:
            _release_worker(tx, each, crashed=True)
        if own:
            workers.register(tx, own)
        if was_given_up:
            tx.fire(workers.WorkerRejoined())
        return was_given_up

    return any(await db.poll(look, 0)) and await db.write(release)


def _release_worker(tx: Tx, worker: str, *, crashed: bool) -> None:
    running = []
    for entry in inbox.running_in(tx, worker):
        if inbox.held_calls(tx, entry.id):
            inbox.suspend(tx, entry, crashed=False, strike=False)
        else:
            running.append(entry)
    for entry in running:
        beside = [other for other in running if other is not entry]
        # A suspect that crashes late is joined by fresh traffic, which must not shield it for ever.
        only_suspect = entry.crashes >= SUSPECT_AFTER_CRASHES and not any(other.crashes for other in beside)
        inbox.suspend(tx, entry, crashed=crashed, strike=crashed and (not beside or only_suspect))
    for session in inbox.sessions_held_by(tx, worker):
        tx.fire(inbox.Unheld(session))
    tx.fire(WorkerLeft(worker))
    workers.unregister(tx, worker)


@dataclass(slots=True)
class _Probation:
    seconds: float
    before: "_Probation | None"
    over: asyncio.Event = field(default_factory=asyncio.Event)


class Quarantine:
    def __init__(self) -> None:
        self._trials: dict[str, _Probation] = {}
        self._last: _Probation | None = None
        self._hold_until = 0.0

    @property
    def is_in_force(self) -> bool:
        return bool(self._trials or self._unfinished)

    @property
    def _unfinished(self) -> _Probation | None:
        return self._last if self._last and not self._last.over.is_set() else None

    def suspect(self, session: str, crashes: int) -> None:
        if not self._unfinished:
            self._last, self._hold_until = None, anyio.current_time() + _LONGEST_HOLD_SECONDS
        seconds = _FIRST_TRIAL_SECONDS * 2 ** min(crashes - SUSPECT_AFTER_CRASHES, 8)
        self._trials[session] = self._last = _Probation(seconds, self._last)

    @asynccontextmanager
    async def clearance(self, session: str) -> AsyncIterator[None]:
        if (trial := self._trials.pop(session, None)) is None:
            if last := self._unfinished:
                with anyio.CancelScope(deadline=self._hold_until):
                    await last.over.wait()
            yield
            return
        try:
            if trial.before:
                with anyio.move_on_after(trial.seconds * _MOST_TRIALS_AWAITED):
                    await trial.before.over.wait()
            asyncio.get_running_loop().call_later(trial.seconds, trial.over.set)
            yield
        finally:
            trial.over.set()
