"""One lane for each session that has work: in order within it, and side by side under a bound."""

import asyncio
from collections.abc import Callable, Collection, Coroutine
from contextlib import AsyncExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

import anyio

from agentloop.background import Background, isolated
from agentloop.bus.admission import Admitted
from agentloop.bus.inbox import Entry, Runnable
from agentloop.bus.messages import Receipt
from agentloop.bus.replies import Replies
from agentloop.clock import Clock
from agentloop.dispatch.recovery import SUSPECT_AFTER_CRASHES, Quarantine
from agentloop.dispatch.slots import FairLimiter, TurnSlot
from agentloop.errors import StorageError
from agentloop.sessions.session import is_child
from agentloop.sessions.window import Window
from agentloop.storage.batching import UnavailableError
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.turn.claims import Claim, MayTake, claim_next, only_stores
from agentloop.turn.recent_windows import RecentWindows

Serve = Callable[[Claim, anyio.CancelScope, TurnSlot], Coroutine[Any, Any, Entry | None]]
"""Answers one entry, stopping if the scope is cancelled, and returns the entry that is due next."""

_REST_AFTER_ERROR_SECONDS = 1


@dataclass(slots=True)
class _Arrival:
    """A message that is being stored, with the slot that is kept for it."""

    slot: TurnSlot
    claim: Claim | None = None
    ended: asyncio.Event = field(default_factory=asyncio.Event)


@dataclass(slots=True)
class _Lane:
    person: str
    """Whose message is next, as far as is known."""
    look_again: bool = True
    has_job: bool = False
    entry_id: int | None = None
    """None while the lane waits for its slot."""
    interrupt: anyio.CancelScope = field(default_factory=anyio.CancelScope)
    entry_ended: asyncio.Event = field(default_factory=asyncio.Event)
    closed: asyncio.Event = field(default_factory=asyncio.Event)
    arrival: _Arrival | None = None

    @property
    def is_only_reserved(self) -> bool:
        """Whether it was opened for a message that may be refused, and knows of no other work."""
        return self.arrival is not None and self.entry_id is None and not self.look_again

    def begin(self, entry: Entry) -> None:
        self.entry_id, self.interrupt = entry.id, anyio.CancelScope()

    def move_on(self) -> None:
        self.entry_id, self.interrupt, self.entry_ended, self.arrival = None, anyio.CancelScope(), asyncio.Event(), None


class Lanes:
    def __init__(
        self,
        db: Database,
        worker: Worker,
        clock: Clock,
        replies: Replies,
        may_take: MayTake,
        serve: Serve,
        background: Background,
        chat_slots: FairLimiter,
        child_slots: FairLimiter,
    ) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._replies = replies
        self._may_take = may_take
        self._serve = serve
        self._background = background
        self._chat_slots = chat_slots
        self._child_slots = child_slots
        self.windows = RecentWindows(clock)
        self._quarantine = Quarantine()
        self._lanes: dict[str, _Lane] = {}
        self._arriving: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self.runs_on = not worker.shares_work
        """Whether a lane goes on to a message that nobody holds, rather than leaving it to the job queue."""

    def wake(self, key: str, person: str) -> None:
        if (lane := self._lanes.get(key)) is None:
            self._open(key, _Lane(person))
            return
        if lane.is_only_reserved:
            lane.person = person
        lane.look_again = True

    def take(self, entry: Entry) -> None:
        """Run an entry that has just been stored, unless storing it has started it already."""
        if (lane := self._lanes.get(entry.session)) is None or lane.entry_id != entry.id:
            self.wake(entry.session, entry.person)

    async def store(self, entry: Entry, scope: Collection[str], admit: Callable[[Tx], Admitted]) -> Admitted:
        """Commit `admit`. If the message has nothing to wait for, that same commit starts its turn."""
        if arriving := self._arriving.get(entry.session):
            # The message before this one may have to be stored a second time, and must not be overtaken.
            async with arriving:
                pass
        elif self._can_start(entry):
            async with self._arriving.setdefault(entry.session, asyncio.Lock()):
                return await self._store_and_start(entry, scope, admit)
        return await self._db.write_in(scope, admit)

    def resume(self, entry: Runnable) -> None:
        """Take up what a tick found: work left by another process, or a stop that one asked for."""
        if (lane := self._lanes.get(entry.session)) is None or lane.is_only_reserved:
            if entry.crashes >= SUSPECT_AFTER_CRASHES:
                self._quarantine.suspect(entry.session, entry.crashes)
            self.wake(entry.session, entry.person)
        elif entry.stop_requested:
            self.interrupt(entry.session, entry.id)

    async def run_job(self, entry: Runnable) -> bool:
        """Until the session's lane closes. False, at once, if another job waits for that lane already."""
        self.resume(entry)
        self.wake(entry.session, entry.person)
        if (lane := self._lanes[entry.session]).has_job:
            return False
        lane.has_job = True
        try:
            await lane.closed.wait()
        finally:
            lane.has_job = False
        return True

    def room_for_jobs(self, *, for_children: bool) -> int:
        others = sum(not lane.has_job and is_child(key) == for_children for key, lane in self._lanes.items())
        return (self._child_slots if for_children else self._chat_slots).room - others

    def give_up_running(self) -> None:
        """For entries that have been lost to other workers. Their last commits will be refused."""
        for lane in self._lanes.values():
            if lane.entry_id is not None:
                lane.interrupt.cancel()

    def interrupt(self, key: str, entry_id: int) -> asyncio.Event | None:
        """Cancel an entry that is marked as stopped, if it is here. The event is set once it has ended."""
        lane = self._lanes.get(key)
        if lane is None or lane.entry_id not in (None, entry_id):
            return None
        lane.interrupt.cancel()
        return lane.entry_ended

    def _open(self, key: str, lane: _Lane) -> None:
        """Run the lane's next entry. Each gets a new task, so that a context variable that it sets ends with it."""
        self._lanes[key] = lane
        self._background.start(f"The lane of {key!r}", isolated, self._run, key, lane)

    async def _store_and_start(self, entry: Entry, scope: Collection[str], admit: Callable[[Tx], Admitted]) -> Admitted:
        key = entry.session
        claim_it = self._claimer(key, self.windows.get(key), has_slot=True)

        def admit_and_claim(tx: Tx) -> tuple[Admitted, Claim | None]:
            stored = admit(tx)
            if not isinstance(stored, Receipt) or stored.duplicate:
                return stored, None
            return stored, claim_it(tx, only=stored.id)

        arrival = _Arrival(TurnSlot(self._slots_of(key), entry.person))
        await arrival.slot.take()  # One is free, so this does not wait.
        self._open(key, lane := _Lane(entry.person, look_again=False, arrival=arrival))
        try:
            stored, arrival.claim = await self._db.write_in(scope, admit_and_claim)
        except UnavailableError:
            raise
        except Exception:
            # The fault may lie in starting the turn, as on a disk with room for the message alone.
            return await self._db.write_in(scope, admit)
        finally:
            arrival.ended.set()
        if arrival.claim:
            self.windows.take(key)
            lane.begin(arrival.claim.entry)
        return stored

    def _can_start(self, entry: Entry) -> bool:
        return (
            self.runs_on
            and (entry.kind, entry.worker) == ("message", self._worker.id)
            and not (entry.session in self._lanes or self._slots_of(entry.session).is_full)
            and not (self._quarantine.is_in_force or self._replies.unsaved_stops.stopped_by)
        )

    def _slots_of(self, key: str) -> FairLimiter:
        return self._child_slots if is_child(key) else self._chat_slots

    async def _run(self, key: str, lane: _Lane) -> None:
        goes_on = False
        try:
            try:
                await self._serve_next(key, lane)
            finally:
                lane.entry_ended.set()
            goes_on = lane.look_again
        except Exception:
            lane.move_on()
            # A tick will bring the session back, and without a rest it would fail again at once.
            await anyio.sleep(_REST_AFTER_ERROR_SECONDS)
            raise
        finally:
            if goes_on:
                lane.move_on()
                self._open(key, lane)
            else:
                del self._lanes[key]
                lane.closed.set()

    async def _serve_next(self, key: str, lane: _Lane) -> None:
        if arrival := lane.arrival:
            with arrival.slot:
                await arrival.ended.wait()
                if arrival.claim:
                    await self._serve_claim(arrival.claim, lane, arrival.slot)
            return
        slots = self._slots_of(key)
        async with AsyncExitStack() as held:
            slot, skips_queue = held.enter_context(TurnSlot(slots, lane.person)), False
            # An entry that was stopped while it waited needs no slot: it only has to be closed.
            with lane.interrupt as waiting:
                await held.enter_async_context(self._quarantine.clearance(key))
                skips_queue = slots.is_full and await self._db.peek(only_stores, key)
                if not skips_queue:
                    await slot.take()
            lane.look_again = False
            try:
                await self._replies.unsaved_stops.save(self._db)
                has_slot = not (waiting.cancelled_caught or skips_queue)
                claim = await self._db.write_in([key], self._claimer(key, self.windows.take(key), has_slot=has_slot))
            except StorageError as error:
                self._replies.callers.abandon_all(
                    StorageError(f"{error} The message is kept, and will be answered later."), key
                )
                raise
            if claim is None:
                lane.look_again |= waiting.cancelled_caught
                return
            lane.begin(claim.entry)
            await self._serve_claim(claim, lane, slot)

    def _claimer(self, key: str, earlier: Window | None, *, has_slot: bool) -> partial[Claim | None]:
        return partial(
            claim_next,
            key=key,
            worker=self._worker.id,
            now=self._clock.now(),
            may_take=self._may_take,
            has_slot=has_slot,
            earlier=earlier,
        )

    async def _serve_claim(self, claim: Claim, lane: _Lane, slot: TurnSlot) -> None:
        if claim.as_read:
            self.windows.keep(claim.as_read)
        following = await self._serve(claim, lane.interrupt, slot)
        if following and (self.runs_on or following.worker == self._worker.id):
            lane.person = following.person
            self.wake(following.session, following.person)
