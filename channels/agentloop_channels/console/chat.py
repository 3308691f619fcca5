"""The console's own chat. The page shows its transcript, and this adds all that a transcript lacks."""

import time
from collections import deque
from dataclasses import dataclass
from typing import Literal

import anyio
from anyio.abc import TaskGroup

from agentloop import Exchange, InboundMessage, MessageBus, Notice, Outcome, Reply
from agentloop.admin import Admin, ChatActivity
from agentloop.errors import AgentLoopError
from agentloop.platform import log_failure
from agentloop_channels.console.draft import CHAT, ConsoleDraft
from agentloop_channels.console.markdown import Piece, pieces, plain

_SENDER = "owner"
_NOTES_KEPT = 50
_LONGEST_WAIT_SECONDS = 0.5
NoteKind = Literal["command", "notice", "error"]


@dataclass(frozen=True, slots=True)
class Note:
    id: int
    kind: NoteKind
    command: str | None
    markdown: list[Piece]
    after: int | None
    """The message that it follows. None where the store could not say."""
    session_id: int | None


@dataclass(frozen=True, slots=True)
class ChatState:
    key: str
    version: int
    activity: ChatActivity
    draft: list[Piece]
    notes: list[Note]
    """Those that the page does not have yet."""


class ConsoleChat:
    def __init__(self, bus: MessageBus, admin: Admin, draft: ConsoleDraft, tasks: TaskGroup) -> None:
        self._bus = bus
        self._admin = admin
        self._draft = draft
        self._tasks = tasks
        self._notes: deque[Note] = deque(maxlen=_NOTES_KEPT)
        # Ids rise across restarts too, because an open page asks only for those after its last.
        self._last_note_id = int(time.time() * 1000)

    async def say(self, text: str) -> None:
        """Returns once the message is stored. Its turn is followed here, whatever becomes of the page."""
        message = InboundMessage(CHAT.channel, _SENDER, CHAT.chat_id, text, role="owner")
        is_command = self._admin.chat.is_command(text)
        self._tasks.start_soon(self._follow, await self._bus.request(message), text if is_command else None)
        self._draft.touch()

    async def state(self, seen_version: int | None, seen_note: int) -> ChatState:
        """With a `seen_version`, it waits for news, but only briefly: other workers' show only in the store."""
        if seen_version is not None:
            with anyio.move_on_after(_LONGEST_WAIT_SECONDS):
                await self._draft.changed_since(seen_version)
        version, draft = self._draft.version, self._draft.text
        activity = await self._admin.chat.activity(CHAT.key)
        self._drop_erased_notes(activity)
        if activity.has_mail:
            # A reload cancels this request, and must not lose what has left the outbox by then.
            self._tasks.start_soon(self._collect, collected := anyio.Event())
            await collected.wait()
        written = await anyio.to_thread.run_sync(pieces, draft) if draft and activity.is_busy else []
        return ChatState(CHAT.key, version, activity, written, [each for each in self._notes if each.id > seen_note])

    def _drop_erased_notes(self, activity: ChatActivity) -> None:
        """They go with their session, since they can quote it."""
        for note in [each for each in self._notes if each.session_id not in (None, activity.session_id)]:
            self._notes.remove(note)

    async def _follow(self, exchange: Exchange, command: str | None) -> None:
        try:
            with exchange:
                async for event in exchange:
                    self._draft.note(exchange.receipt, event)
                    if isinstance(event, Notice) and not await self._asks_approval(event.text):
                        await self._add_note("notice", event.text)
                    elif isinstance(event, Reply):
                        await self._note_ending(event, command)
        except AgentLoopError as error:
            self._keep("error", str(error), command, None)
        except Exception as error:
            log_failure("The console lost track of a turn", error)

    async def _note_ending(self, reply: Reply, command: str | None) -> None:
        if reply.outcome == Outcome.TRUNCATED:
            await self._add_note("notice", "The reply reached the model's limit on length.")
        elif reply.outcome == Outcome.COMMAND:
            await self._add_note("command", reply.text, command)
        elif reply.text and reply.outcome not in (Outcome.ANSWERED, Outcome.STOPPED):
            await self._add_note("error" if reply.outcome.is_error else "notice", reply.text)

    async def _asks_approval(self, text: str) -> bool:
        """The page shows those from the store, with buttons."""
        return any(each.text in text for each in await self._admin.approvals.pending())

    async def _collect(self, done: anyio.Event) -> None:
        try:
            for message in await self._bus.collect(CHAT.key):
                is_reply = await self._admin.chat.has_replied(CHAT.key, message.content, by_staff=not message.reply_to)
                if not (is_reply or message.buttons):
                    await self._add_note("notice", message.content)
        except AgentLoopError as error:
            log_failure("The console could not collect its messages", error)
        finally:
            done.set()

    async def _add_note(self, kind: NoteKind, text: str, command: str | None = None) -> None:
        self._keep(kind, text, command, await self._admin.chat.activity(CHAT.key))

    def _keep(self, kind: NoteKind, text: str, command: str | None, at: ChatActivity | None) -> None:
        self._last_note_id += 1
        # A command's reply quotes what people wrote, which must not be taken for Markdown.
        shown = pieces(text) if kind == "notice" else plain(text)
        after, session_id = (at.last_id, at.session_id) if at else (None, None)
        self._notes.append(Note(self._last_note_id, kind, command, shown, after, session_id))
        self._draft.touch()
