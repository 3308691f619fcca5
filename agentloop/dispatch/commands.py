"""Runs a command, and gives it what it may do to its own session."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import anyio

from agentloop.admin.parts import Parts
from agentloop.bus import admission, inbox, receipts
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Outcome, Receipt, Reply
from agentloop.compaction.consolidator import Compaction
from agentloop.config import Role
from agentloop.dispatch import last_turn
from agentloop.dispatch.last_turn import Takes
from agentloop.dispatch.recovery import refusal_to_run
from agentloop.dispatch.router import Command, CommandRouter, Invocation
from agentloop.dispatch.status import SessionStatus, session_status
from agentloop.errors import AgentLoopError, DailyLimitError, SessionError, StorageError
from agentloop.extensions.approvals import approvals
from agentloop.extensions.approvals.approvals import Approval
from agentloop.extensions.experience.case_store import CaseStore
from agentloop.extensions.memory.chat_facts import ChatFacts
from agentloop.extensions.schedules import schedules
from agentloop.extensions.subagents import subagents
from agentloop.extensions.subagents.subagents import Task
from agentloop.logs import log_failure
from agentloop.sessions import limits
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx, write_until_stored
from agentloop.text import clean
from agentloop.turn.journal import STOPPED

_STOP_WAIT_SECONDS = 1


@dataclass(slots=True)
class CommandRunner:
    parts: Parts
    router: CommandRouter
    interrupt: Callable[[str, int], anyio.Event | None]

    async def run(self, entry: Entry, session: Session, stop: anyio.CancelScope) -> Entry | None:
        """Answer a command. Returns the entry that is due next."""
        route = self.router.route(entry.content) or "That command is no longer installed."
        context = CommandContext(self, entry, session, route.arguments if isinstance(route, Invocation) else "")
        reply = refusal_to_run(entry)
        if reply is None:
            with stop:
                text = route if isinstance(route, str) else await _answer(route.command, context)
                reply = Reply(clean(text), Outcome.COMMAND)
        if context.became_turn:
            return context.became_turn
        reply = reply or STOPPED

        def end(tx: Tx) -> Entry | None:
            self.parts.bus.complete(tx, entry, session.address, reply)
            return None if entry.kind == "priority" else inbox.move_up(tx, entry.session)

        following = await write_until_stored(
            self.parts.db, end, lambda error: self.parts.bus.callers.abandon(entry.id, error)
        )
        self.parts.bus.emit(Receipt(entry.id, session.address), reply)
        # Only after the commit, or the next process would find the command again.
        if context.restart_requested and (restarter := self.parts.hosting.restarter):
            restarter.restart()
        return following

    async def stop_without_writing(self, entry: Entry) -> Reply | None:
        route = self.router.route(entry.content) if entry.kind == "priority" else None
        if not isinstance(route, Invocation) or route.command.name != "stop":
            return None

        def look(tx: Tx) -> Session | None:
            first = receipts.first_entry_id(tx, entry.receipt) if entry.receipt else None
            return sessions.find(tx, entry.session) if first in (None, entry.id) else None

        if (session := await self.parts.db.read(look)) is None:
            return None
        admission.check_access(session, entry.person)
        context = CommandContext(self, entry, session, route.arguments)
        return Reply(clean(await _answer(route.command, context)), Outcome.COMMAND)


async def _answer(command: Command, context: "CommandContext") -> str:
    if command.owner_only and context.role != "owner":
        return f"Only an owner can use /{command.name}."
    try:
        return str(await command.run(context) or "Done.")
    except AgentLoopError as error:
        return str(error)
    except Exception as error:
        log_failure(f"/{command.name} failed", error)
        return f"/{command.name} failed with {type(error).__name__}. The log says where."


class CommandContext:
    """Who sent a command, and what it can do to their session. An `AgentLoopError` becomes the command's reply."""

    def __init__(self, runner: CommandRunner, entry: Entry, session: Session, arguments: str) -> None:
        self._runner = runner
        self._parts = runner.parts
        self._entry = entry
        self._session = session
        self.arguments = arguments
        self.person = entry.person
        self.role: Role = entry.role
        self.session = session.key
        self.group = session.is_group
        self.deps = runner.parts.deps
        self.restart_requested = False
        self.became_turn: Entry | None = None

    @property
    def commands(self) -> Sequence[Command]:
        return list(self._runner.router.commands.values())

    @property
    def command_prefix(self) -> str:
        """What a command starts with in this chat."""
        return self._parts.bus.command_prefix(self._session.address.channel)

    @property
    def memory(self) -> ChatFacts:
        """The facts of this chat, with the sender's rights."""
        return self._parts.memory.notebook(self.session, self.person, self.role)

    @property
    def experience(self) -> CaseStore:
        """The sender's cases that may be seen in this chat."""
        return CaseStore(self._parts.db, self._parts.config, self._parts.clock, self.person, self.session)

    async def status(self) -> SessionStatus:
        return await session_status(self._parts, self.session)

    async def stop_turn(self) -> bool:
        """Stop what is running, or else the next turn, and this chat's subagents. False if there is none of those."""
        if not self._entry.running:  # The store had no room for this command, or for its claim.
            return await self._stop_in_memory()
        try:
            targets = await self._parts.db.write(self._mark_stopped)
        except StorageError:
            return await self._stop_in_memory()
        with anyio.move_on_after(_STOP_WAIT_SECONDS):
            for ended in [self._runner.interrupt(target.session, target.id) for target in targets]:
                if ended:
                    await ended.wait()
        return bool(targets)

    async def approvals(self) -> list[Approval]:
        """The calls that this sender may approve here."""
        if self.role != "owner":
            return []
        return await self._parts.db.read(approvals.open_in, self._session, self._parts.clock.now())

    def has_seen(self, approval: Approval) -> bool:
        """Whether it was shown in this chat before this command was sent."""
        return self.session in approval.shown_in and approval.asked_at <= self._entry.received_at

    async def answer_approval(self, approval: Approval, approved: bool) -> None:
        await self._parts.db.write(approvals.answer, approval.id, approved, self._parts.clock.now())

    async def tasks(self) -> list[Task]:
        return await self._parts.db.read(subagents.recent, self.session)

    async def schedules(self) -> str:
        return await self._parts.db.read(schedules.listing, self.session)

    async def cancel_schedule(self, number: int) -> str:
        return await self._parts.db.write(schedules.cancel, self.session, number, self.person, self.role)

    async def compact(self) -> Compaction:
        parts = self._parts
        if limit := await parts.db.read(limits.exhausted, parts.config.limits, self.person, parts.clock.now()):
            raise DailyLimitError(limit.explanation)
        return await parts.consolidator.compact(self.session, payer=self.person)

    async def start_over(self) -> None:
        await self._parts.consolidator.start_over(self.session)

    async def undo(self) -> list[Message]:
        """Remove the last turn, and return it."""
        return await self._parts.db.write(last_turn.undo, self._entry, self._parts.clock.now())

    async def retry(self) -> None:
        """Answer the last turn again. That answer is then this command's reply."""
        self.became_turn = await self._parts.db.write(last_turn.retry, self._entry, self._parts.clock.now())

    async def take(self, number: int | None = None) -> Takes:
        """Switch to another answer to the last turn, or with None only look."""
        return await self._parts.db.write(last_turn.choose_take, self._entry, number, self._parts.clock.now())

    async def choose_model(self, name: str | None) -> None:
        """Use another model in this session. None goes back to the configured one."""
        if name:
            await self._parts.models.try_out(name)
        await self._parts.db.write(sessions.choose_model, self.session, name)

    def request_restart(self) -> bool:
        """Restart once the command has been answered. False where the process is not ours to restart."""
        if restarter := self._parts.hosting.restarter:
            restarter.check()
            self.restart_requested = True
        return self.restart_requested

    async def _stop_in_memory(self) -> bool:
        def look(tx: Tx) -> tuple[int, list[Entry]]:
            sent_after = self._entry.id or inbox.last_id(tx)
            return sent_after, self._to_stop(tx, sent_after)

        parts = self._parts
        by, targets = await parts.db.read(look)
        for target in targets:
            parts.bus.unsaved_stops.stopped_by.setdefault(target.id, by)
            if target.worker == parts.worker.id:
                parts.bus.callers.pass_on(target.id, STOPPED)
            self._runner.interrupt(target.session, target.id)
        if any(each.running and each.worker != parts.worker.id for each in targets):
            raise StorageError("The store cannot be written, so what runs in another process will stop once it can.")
        return bool(targets)

    def _mark_stopped(self, tx: Tx) -> list[Entry]:
        targets = self._to_stop(tx, self._entry.id)
        for target in targets:
            inbox.request_stop(tx, target, by=self._entry)
        return targets

    def _to_stop(self, tx: Tx, last_id: int) -> list[Entry]:
        head = inbox.head(tx, self.session)
        own = [head if head and head.running else None, inbox.next_turn(tx, self.session)]
        # A stop never reaches a message that was sent after it.
        found = [each for each in own if each and each.id <= last_id and not each.stopped_by][:1]
        tasks = (inbox.head(tx, task.session) for task in subagents.unfinished(tx, self.session))
        # A result that still waits is noted in the transcript, and sets nothing more off.
        work = (*tasks, *inbox.task_results(tx, self.session))
        found += [each for each in work if each and not each.stopped_by and each not in found]
        targets = [each for each in found if not self.group or self.role == "owner" or each.person == self.person]
        if found and not targets:
            raise SessionError("Only its sender or an owner can stop this turn.")
        return targets
