"""Dispatches what the bus stores, and ticks."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import anyio
from loguru import logger

from agentloop.admin.parts import Parts
from agentloop.background import Background
from agentloop.bus import inbox
from agentloop.bus.consumer import Reviser
from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import Reply
from agentloop.cluster.worker import ClusterWorker
from agentloop.dispatch.clock_watch import ClockWatch
from agentloop.dispatch.commands import CommandRunner
from agentloop.dispatch.lanes import Lanes
from agentloop.dispatch.recovery import release_dead_workers
from agentloop.dispatch.router import CommandRouter
from agentloop.dispatch.slots import TurnSlot
from agentloop.errors import StorageError
from agentloop.extensions.schedules import schedules
from agentloop.logs import describe, log_failure
from agentloop.sessions import session as sessions
from agentloop.sessions import withdrawal
from agentloop.sessions.session import Session
from agentloop.storage.database import Tx
from agentloop.storage.fences import fenced
from agentloop.turn.journal import Claim
from agentloop.turn.runner import Turn

_TICK_SECONDS = 0.25


class AgentLoop:
    def __init__(self, parts: Parts, router: CommandRouter, work: Background) -> None:
        self._parts = parts
        self._router = router
        self._work = work
        self._lanes = Lanes(parts, self._serve, work)
        self._commands = CommandRunner(parts, router, self._lanes.interrupt)
        self.reviser: Reviser = withdrawal
        self._priority_running: set[int] = set()
        self.sharing = ClusterWorker(parts, self._lanes)
        self._clock_watch = ClockWatch(parts.db, parts.config.limits)
        self._is_winding_down = False

    @property
    def commands(self) -> Mapping[str, str]:
        return {name: command.summary for name, command in self._router.commands.items()}

    def kind_of(self, text: str) -> Kind:
        return self._router.kind_of(text)

    def take(self, entry: Entry) -> None:
        if entry.kind != "priority":
            self._lanes.wake(entry.session, entry.person)
        elif entry.id not in self._priority_running:
            self._priority_running.add(entry.id)
            self._work.start("A priority command", self._run_priority, entry)

    async def stop_without_writing(self, entry: Entry) -> Reply | None:
        return await self._commands.stop_without_writing(entry)

    async def run(self) -> None:
        """Tick until cancelled, on a timer that traffic cannot starve."""
        trouble = ""
        while True:
            await anyio.sleep(_TICK_SECONDS)
            try:
                await self.tick(leave_unheld=self._parts.worker.shares_work)
                trouble = ""
            except Exception as error:
                if describe(error) != trouble:
                    log_failure("A tick failed", error)
                trouble = describe(error)

    async def wind_down(self) -> None:
        """Take nothing more, and wait until what has been taken and what callers wait for is answered."""
        self._is_winding_down = True
        self.sharing.stop_taking()
        await self._work.idle()
        while self._parts.bus.callers.sessions:
            await anyio.sleep(_TICK_SECONDS)
            await self._work.idle()

    async def check_workers(self) -> None:
        """Free the work of those that have gone, and join again if this one was taken for gone."""
        if await release_dead_workers(self._parts.db, self._parts.worker):
            logger.warning("This worker was silent for too long, and others have taken over its work")
            self._lanes.give_up_running()
            self._parts.bus.callers.expect_answers_from_elsewhere()

    async def tick(self, *, leave_unheld: bool = False) -> None:
        """Take up whatever is due: a dead process's turns, schedules, undelivered replies and housekeeping.

        With `leave_unheld`, messages that no worker holds are left to the job queue, unless they are stopped.
        """
        parts = self._parts
        await self.check_workers()
        await parts.bus.unsaved_stops.save(parts.db)
        await self._clock_watch.look(parts.clock.now())
        fires = not (self._is_winding_down or parts.hosting.unattended)
        due = await parts.db.read(schedules.due, parts.worker, parts.clock.now()) if fires else []
        if due:
            await parts.db.write(schedules.fire_due, parts.worker, parts.config.limits, parts.clock.now())
        priority, runnable = await parts.db.read(self._pending)
        for entry in priority:
            self.take(entry)
        # A worker that is winding down takes no jobs, and may be the last that could answer its own callers.
        awaited = parts.bus.callers.sessions if self._is_winding_down else set()
        for each in runnable:
            is_urgent = each.session in awaited if self._is_winding_down else each.stop_requested
            if each.is_held or is_urgent or not leave_unheld:
                self._lanes.resume(each)
        if leave_unheld:
            await self.sharing.hand_out_again([each.session for each in runnable if not each.is_held])
        await parts.bus.tick()
        await parts.auto_compact.tick()
        for feature in parts.features:
            await feature.tick()

    def _pending(self, tx: Tx) -> tuple[list[Entry], list[inbox.Runnable]]:
        return inbox.priority_entries(tx, self._parts.worker), inbox.runnable(tx, self._parts.worker)

    @contextmanager
    def _answering(self, entry: Entry) -> Iterator[None]:
        with (
            logger.contextualize(session=entry.session, turn=entry.turn),
            fenced(self._parts.db, lambda tx: inbox.still_held(tx, entry)),
            self._parts.bus.relay.carrying(entry),
        ):
            yield

    async def _serve(self, claim: Claim, stop: anyio.CancelScope, place: TurnSlot) -> Entry | None:
        with self._answering(claim.entry):
            if claim.entry.kind == "command":
                return await self._commands.run(claim.entry, claim.window.session, stop)
            return await Turn(self._parts, claim, place).run(stop)

    async def _run_priority(self, entry: Entry) -> None:
        def claim(tx: Tx) -> tuple[Entry, Session] | None:
            claimed = inbox.claim_if_free(tx, entry, self._parts.worker.id, self._parts.clock.now())
            return (claimed, sessions.require(tx, entry.session)) if claimed else None

        try:
            if claimed := await self._parts.db.write(claim):
                with self._answering(claimed[0]):
                    await self._commands.run(*claimed, anyio.CancelScope())
        except StorageError:
            # The last of the room may have gone to storing the command.
            if reply := await self.stop_without_writing(entry):
                self._parts.bus.callers.pass_on(entry.id, reply)
            raise
        finally:
            self._priority_running.discard(entry.id)
