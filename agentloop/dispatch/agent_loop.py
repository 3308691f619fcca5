"""Dispatches what the bus stores, and ticks."""

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager

import anyio
from loguru import logger

from agentloop.background import Background
from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.bus.replies import Replies
from agentloop.bus.requests import Requests
from agentloop.clock import Clock
from agentloop.dispatch.command_runner import CommandRunner
from agentloop.dispatch.eligibility import INTERRUPTED, Eligibility
from agentloop.dispatch.lanes import Lanes
from agentloop.dispatch.recovery import refusal_to_run, release_dead_workers
from agentloop.dispatch.slots import FairLimiter, TurnSlot
from agentloop.errors import StorageError
from agentloop.events import Reply
from agentloop.logs import describe, log_failure
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.storage.database import Database, Tx
from agentloop.storage.fences import fenced
from agentloop.storage.workers import Worker
from agentloop.turn.claims import Claim, MayTake
from agentloop.turn.journal import Journal
from agentloop.turn.runner import TurnRunner
from agentloop.values import internal_value

_TICK_SECONDS = 0.25

HandOut = Callable[[Sequence[str]], Awaitable[None]]
"""Takes the sessions whose next message no worker holds."""


@internal_value
class _Pending:
    worker: Worker
    may_take: MayTake
    hands_out: bool
    awaited: frozenset[str] | None
    """While winding down: the sessions in which callers wait."""

    def __call__(self, tx: Tx, now: float) -> tuple[list[Entry], list[inbox.Runnable], list[str]]:
        """Priority commands, the messages that are this worker's to run, and the sessions that nobody holds."""
        runnable = inbox.runnable(tx, self.worker)
        unheld = [each.session for each in runnable if not (each.is_held or each.has_own_deps)]
        return inbox.priority_entries(tx, self.worker), [each for each in runnable if self._is_mine(tx, each)], unheld

    def _is_mine(self, tx: Tx, each: inbox.Runnable) -> bool:
        is_urgent = each.stop_requested or each.has_own_deps if self.awaited is None else each.session in self.awaited
        if each.is_held or (self.hands_out and not is_urgent):
            return each.is_held
        if each.is_plain:
            return True
        entry = inbox.head(tx, each.session)
        return entry is not None and self.may_take(tx, entry, sessions.require(tx, each.session))


class AgentLoop:
    def __init__(
        self,
        db: Database,
        worker: Worker,
        clock: Clock,
        replies: Replies,
        work: Background,
        *,
        requests: Requests,
        eligibility: Eligibility,
        turns: TurnRunner,
        journal_for: Callable[[Claim], Journal],
        commands: CommandRunner,
        chat_slots: FairLimiter,
        child_slots: FairLimiter,
        before_each: Sequence[Callable[[str, str, anyio.CancelScope], Awaitable[None]]],
        ticks: Sequence[Callable[[], Awaitable[None]]],
    ) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._replies = replies
        self._work = work
        self._requests = requests
        self._may_take = eligibility.may_take
        self._turns = turns
        self._journal_for = journal_for
        self._commands = commands
        self._before_each = before_each
        self.lanes = Lanes(db, worker, clock, replies, self._may_take, self._serve, work, chat_slots, child_slots)
        self._ticks = [self.lanes.windows.tick, *ticks]
        self._priority_running: set[int] = set()
        self.is_winding_down = False

    def take(self, entry: Entry) -> None:
        if entry.kind != "priority":
            self.lanes.take(entry)
        elif entry.id not in self._priority_running:
            self._priority_running.add(entry.id)
            self._work.start("A priority command", self._run_priority, entry)

    async def stop_without_writing(self, entry: Entry) -> Reply | None:
        return await self._commands.stop_without_writing(entry, self.lanes.interrupt)

    async def run(self, hand_out: HandOut | None = None) -> None:
        """Tick until cancelled, on a timer that traffic cannot starve."""
        trouble = ""
        while True:
            await anyio.sleep(_TICK_SECONDS)
            try:
                async with self._db.polling(self._clock.now()):
                    await self.tick(hand_out)
                trouble = ""
            except Exception as error:
                if describe(error) != trouble:
                    log_failure("A tick failed", error)
                trouble = describe(error)

    async def wind_down(self) -> None:
        """Take nothing more, and wait until what has been taken and what callers wait for is answered."""
        self.is_winding_down = True
        await self._work.idle()
        while self._replies.callers.sessions:
            await anyio.sleep(_TICK_SECONDS)
            await self._work.idle()

    async def check_workers(self) -> None:
        """Free the work of those that have gone, and join again if this one was taken for gone."""
        if await release_dead_workers(self._db, self._worker):
            logger.warning("This worker was silent for too long, and others have taken over its work")
            self.lanes.give_up_running()
            self._replies.callers.expect_answers_from_elsewhere()

    async def tick(self, hand_out: HandOut | None = None) -> None:
        """Take up whatever is due: a dead process's turns, undelivered replies, housekeeping and extensions' work.

        With `hand_out`, messages that no worker holds are left to that, unless they are stopped.
        """
        await self.check_workers()
        await self._replies.unsaved_stops.save(self._db)
        try:
            for tick in self._ticks:
                await tick()
        finally:
            # Last, for the messages that a tick has just stored.
            await self._take_pending(hand_out)

    async def _take_pending(self, hand_out: HandOut | None) -> None:
        # A worker that is winding down takes no jobs, and may be the last that could answer its own callers.
        awaited = frozenset(self._replies.callers.sessions) if self.is_winding_down else None
        pending = _Pending(self._worker, self._may_take, bool(hand_out), awaited)
        priority, mine, unheld = await self._db.poll(pending, self._clock.now())
        for entry in priority:
            self.take(entry)
        for each in mine:
            self.lanes.resume(each)
        if hand_out:
            await hand_out(unheld)

    @contextmanager
    def _answering(self, entry: Entry) -> Iterator[None]:
        with (
            self._requests.as_caller(entry.request),
            logger.contextualize(session=entry.session, turn=entry.turn),
            fenced(self._db, lambda tx: inbox.check_held(tx, entry)),
            self._replies.answering(entry),
        ):
            yield

    def _refusal(self, entry: Entry) -> Reply | None:
        return refusal_to_run(entry) or (INTERRUPTED if self._requests.lacks_deps(entry) else None)

    async def _serve(self, claim: Claim, stop: anyio.CancelScope, slot: TurnSlot) -> Entry | None:
        for prepare in self._before_each:
            await prepare(claim.entry.session, claim.entry.on_behalf_of(claim.window.session), stop)
        refusal = self._refusal(claim.entry)
        with self._answering(claim.entry):
            if claim.entry.kind == "command":
                return await self._commands.run(claim.entry, claim.window.session, stop, self.lanes.interrupt, refusal)
            return await self._turns.run(self._journal_for(claim), stop, slot.vacated, refusal)

    async def _run_priority(self, entry: Entry) -> None:
        def claim(tx: Tx) -> tuple[Entry, Session] | None:
            claimed = inbox.claim_if_free(tx, entry, self._worker.id, self._clock.now())
            return (claimed, sessions.require(tx, entry.session)) if claimed else None

        try:
            if claimed := await self._db.write_in([entry.session], claim):
                with self._answering(claimed[0]):
                    await self._commands.run(
                        *claimed, anyio.CancelScope(), self.lanes.interrupt, self._refusal(claimed[0])
                    )
        except StorageError:
            # The last of the room may have gone to storing the command.
            if reply := await self.stop_without_writing(entry):
                self._replies.callers.pass_on(entry.id, reply)
            raise
        finally:
            self._priority_running.discard(entry.id)
