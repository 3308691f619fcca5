"""A turn's commits: its start, a checkpoint after each reply and result, and its end."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from agentloop.admin.parts import Parts
from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Outcome, Receipt, Reply
from agentloop.context.savings import footprint
from agentloop.dispatch import last_turn
from agentloop.errors import StorageError
from agentloop.extensions.approvals import approvals
from agentloop.extensions.subagents import subagents
from agentloop.platform import members
from agentloop.providers.model import Usage
from agentloop.sessions import derived, transcript, usage, withdrawal
from agentloop.sessions import session as sessions
from agentloop.sessions.derived import Quote
from agentloop.sessions.transcript import Message, SetAside
from agentloop.sessions.usage import ModelCall
from agentloop.sessions.window import Window, load_window, window_of
from agentloop.storage.database import Tx, retry_until_stored, write_until_stored

T = TypeVar("T")
STOPPED = Reply("Stopped.", Outcome.STOPPED)


@dataclass(frozen=True, slots=True)
class Claim:
    entry: Entry
    window: Window


def claim_next(tx: Tx, key: str, worker: str, now: float, *, only_if_stopped: bool) -> Claim | None:
    """Take a session's oldest entry. A message enters the transcript here; one that is there already resumes."""
    entry = inbox.head(tx, key)
    if entry is None or entry.worker not in (None, worker) or (only_if_stopped and not entry.stopped_by):
        return None
    session = sessions.require(tx, key)
    if not entry.awaited and (role := members.role_of(tx, entry.person, entry.role)) not in (entry.role, "owner"):
        inbox.demote(tx, entry, shut_out=role is None)
    if entry.kind == "command":
        return Claim(inbox.claim(tx, entry, worker, now), Window(session, [], []))
    window = window_of(tx, session)
    if entry.turn is None:
        turn = sessions.start_turn(tx, session)
        added = [transcript.append(tx, session.id, as_message(entry, turn))]
    else:
        turn = entry.turn
        unstarted = approvals.waiting_calls(tx, entry.id)
        added = transcript.close_open_calls(tx, session.id, window.messages, now, unstarted=unstarted, spare=True)
    return Claim(inbox.claim(tx, entry, worker, now, turn), replace(window, messages=[*window.messages, *added]))


class Journal:
    def __init__(self, parts: Parts, claim: Claim) -> None:
        self._parts = parts
        self.entry = claim.entry
        self.window = claim.window
        self.turn = claim.entry.turn or 0
        self.receipt = Receipt(claim.entry.id, claim.window.session.address)
        self._unsaved_calls: list[ModelCall] = []
        self._usage = Usage()

    @property
    def own_messages(self) -> list[Message]:
        return [message for message in self.window.messages if message.turn == self.turn]

    @property
    def person(self) -> str:
        return self.entry.on_behalf_of(self.window.session)

    async def has_caller(self) -> bool:
        return await self.read(lambda tx: self._parts.bus.callers.wait_for(tx, self.entry))

    def count_call(self, model: str, used: Usage) -> None:
        self._usage += used
        parts, session = self._parts, self.window.session
        budget = parts.models.for_session(session.model).prompt_budget
        left = footprint(self.window, self.turn, used.input_tokens, budget, parts.config)
        self._unsaved_calls.append(ModelCall(parts.clock.now(), session.chat, self.person, "turn", model, used, left))

    async def record(self, message: Message, quotes: Sequence[Quote] = ()) -> None:
        await self._checkpoint(lambda tx: [self._append(tx, message, quotes)])

    async def admit_joiners(self) -> None:
        if self._parts.config.agent.when_busy == "steer" and not (self.entry.awaited or self.entry.automatic):
            await self._checkpoint(self._take_joiners)

    async def admit_album(self) -> bool:
        """Whether more of the turn's album had arrived."""
        before = len(self.window.messages)
        await self._checkpoint(self._take_album)
        return len(self.window.messages) > before

    def amend(self, message: Message) -> None:
        """Take note of a change to a message that is stored already."""
        messages = [message if each.id == message.id else each for each in self.window.messages]
        self.window = replace(self.window, messages=messages)

    async def finish(
        self, reply: Reply, last_words: Message | None, set_aside: SetAside | None
    ) -> tuple[Reply, Entry | None]:
        """End the turn in one commit. Returns the reply as it was committed, and the entry that is due next."""
        session, now = self.window.session, self._parts.clock.now()

        def end(tx: Tx) -> tuple[list[Message], Reply, Entry | None]:
            # A stop that was acknowledged before this commit wins over the answer.
            self._parts.bus.unsaved_stops.apply(tx)
            entry = inbox.still_held(tx, self.entry)
            stopped = entry.stopped_by is not None
            final = replace(STOPPED if stopped else reply, usage=self._usage, notices=reply.notices)
            written, unstarted = list(self.window.messages), approvals.waiting_calls(tx, entry.id)
            written += transcript.close_open_calls(tx, session.id, written, now, unstarted=unstarted)
            if last_words:
                written.append(self._append(tx, last_words))
            restored = last_turn.restore_if_unanswered(
                tx, session, [each for each in written if each.turn == self.turn]
            )
            if stopped and not restored:
                written += self._take_album(tx)
                if self._parts.config.agent.when_busy == "steer":
                    written += self._take_joiners(tx)
                transcript.mark_cut_short(tx, written[-1])
            if set_aside and not restored:
                transcript.set_aside(tx, session.id, self.own_messages[0].id, set_aside)
            usage.record(tx, self._unsaved_calls)
            answered = not (stopped or final.outcome.is_error)
            unseen = set_aside == "silent"
            sessions.end_turn(tx, session, session.last_active if unseen else now, spend_note=answered and not unseen)
            for feature in self._parts.features:
                feature.turn_ended(tx, session, final)
            if session.parent:
                return written, final, subagents.report_back(tx, entry, final, self._parts.worker, now)
            self._parts.bus.complete(tx, entry, session.address, final)
            return written, final, inbox.move_up(tx, session.key)

        await self._parts.bus.relay.flush(self.entry.id)
        written, final, following = await self.commit(end)
        self.window = replace(self.window, messages=written)
        return final, following

    async def _checkpoint(self, add: Callable[[Tx], Sequence[Message]]) -> None:
        calls, self._unsaved_calls = self._unsaved_calls, []

        def save(tx: Tx) -> Sequence[Message] | Window:
            usage.record(tx, calls)
            added = add(tx)
            # A message that was removed or changed meanwhile must not reach the model again.
            return added if derived.edition(tx, session.id) == session.edition else load_window(tx, session.key)

        session = self.window.session
        try:
            saved = await self.commit(save)
        except BaseException:
            self._unsaved_calls += calls  # A stop has ended the wait for room, and these are still to be counted.
            raise
        self.window = (
            saved if isinstance(saved, Window) else replace(self.window, messages=[*self.window.messages, *saved])
        )

    async def read(self, work: Callable[[Tx], T]) -> T:
        return await retry_until_stored(lambda: self._parts.db.read(work))

    async def commit(self, work: Callable[[Tx], T]) -> T:
        def tell_caller(error: StorageError) -> None:
            self._parts.bus.callers.abandon(
                self.entry.id, StorageError(f"{error} The turn will go on once it can be saved.")
            )

        return await write_until_stored(self._parts.db, work, tell_caller)

    def _append(self, tx: Tx, message: Message, quotes: Sequence[Quote] = ()) -> Message:
        stamped = replace(message, turn=self.turn, timestamp=self._parts.clock.now())
        return withdrawal.append_copy(tx, self.window.session, stamped, quotes)

    def _take_joiners(self, tx: Tx) -> list[Message]:
        return self._join(tx, inbox.take_joiners(tx, self.entry))

    def _take_album(self, tx: Tx) -> list[Message]:
        return self._join(tx, inbox.take_album(tx, self.entry))

    def _join(self, tx: Tx, entries: Sequence[Entry]) -> list[Message]:
        return [transcript.append(tx, self.window.session.id, as_message(entry, self.turn)) for entry in entries]


def as_message(entry: Entry, turn: int) -> Message:
    message = Message("user", entry.content, entry.received_at, turn, entry.person, entry.name)
    return replace(message, automatic=entry.automatic, attachments=entry.attachments, receipt=entry.receipt)
