"""Empties the outbox into channels: in order within a chat, and chats side by side."""

from dataclasses import replace

from loguru import logger

from agentloop.background import Background
from agentloop.bus import chats, outbox
from agentloop.bus.channel import Channel
from agentloop.bus.messages import OutboundMessage
from agentloop.bus.outbox import OutboxItem
from agentloop.clock import Clock
from agentloop.platform import drafts
from agentloop.platform.channel import (
    ChatClosedError,
    ChatMovedError,
    PlatformChannel,
    RefusedError,
    SlowDownError,
    cause,
)
from agentloop.platform.drafts import Drafts
from agentloop.sessions.session import Address
from agentloop.storage.database import Database, Tx, write_until_stored
from agentloop.storage.workers import Worker

_LONGEST_BACKOFF_SECONDS = 300
_SEND_TIMEOUT_SECONDS = 300
_DRAFT_TIMEOUT_SECONDS = 10


class Delivery:
    def __init__(self, db: Database, worker: Worker, clock: Clock, background: Background) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._background = background
        self.channels: dict[str, Channel] = {}
        self.drafts = Drafts(db, clock)
        self._sending: set[str] = set()
        self._look_again: set[str] = set()

    @property
    def pushing(self) -> list[str]:
        return [name for name in self.channels if self._pushes(name)]

    def wake(self, session: str) -> None:
        name = session.partition(":")[0]
        if not self._pushes(name) or self._worker.only_session not in (None, session):
            return
        self._look_again.add(session)
        if session not in self._sending:
            self._sending.add(session)
            self._background.start("Delivery", self._deliver, session, self.channels[name])

    async def tick(self) -> None:
        if pushing := self.pushing:
            due = await self._db.read(outbox.due_sessions, pushing, self._worker, self._clock.now())
            for session in [*due, *self.drafts.due_sessions()]:
                self.wake(session)

    def send_unstored(self, message: OutboundMessage) -> None:
        """One try, past the outbox."""

        async def send(channel: Channel) -> None:
            address = await self._db.read(chats.on_platform, message.address)
            with self._clock.move_on_after(_SEND_TIMEOUT_SECONDS):
                await channel.send(replace(message, chat_id=address.chat_id))

        if self._pushes(message.channel):
            self._background.start("Delivery", send, self.channels[message.channel])

    def _pushes(self, name: str) -> bool:
        return name in self.channels and type(self.channels[name]).send is not Channel.send

    async def _deliver(self, session: str, channel: Channel) -> None:
        try:
            while session in self._look_again and self.channels.get(channel.name) is channel:
                self._look_again.discard(session)
                while item := await self._db.write(outbox.claim_next, session, self._worker.id, self._clock.now()):
                    await self._send(item, channel)
                if isinstance(channel, PlatformChannel):
                    await self._update_draft(session, channel)
        finally:
            self._sending.discard(session)

    async def _send(self, item: OutboxItem, channel: Channel) -> None:
        rest = None
        try:
            with self._clock.move_on_after(_SEND_TIMEOUT_SECONDS):
                rest = await self._send_part(item, channel)
            if rest is None:
                raise TimeoutError
        except Exception as error:
            logger.warning("A message for {!r} was not sent: {}", item.message.address.key, cause(error))
            await self._db.write(_set_back, item, error, self._clock.now())
        else:
            await write_until_stored(self._db, lambda tx: _note_sent(tx, item, rest))

    async def _send_part(self, item: OutboxItem, channel: Channel) -> str:
        """Returns what is left to send."""
        message = item.message
        if not isinstance(channel, PlatformChannel):
            await channel.send(message)
            return ""
        draft = await self.drafts.make_way(message.address.key, message.reply_to, channel)
        address = await self._db.read(chats.on_platform, message.address)
        part, rest = ("", message.content) if message.file else channel.split(message.content)
        buttons = () if rest else message.buttons
        try:
            await drafts.put(draft, replace(message, chat_id=address.chat_id, content=part, buttons=buttons), channel)
        except ChatClosedError:
            raise
        except RefusedError as error:
            logger.warning("Dropped a message that {!r} refused: {}", message.address.key, error)
            return f"The file {message.file.name} could not be sent: {error}." if message.file else rest
        return rest

    async def _update_draft(self, session: str, channel: PlatformChannel) -> None:
        address = self.drafts.address_of(session)
        try:
            with self._clock.move_on_after(_DRAFT_TIMEOUT_SECONDS):
                return await self.drafts.update(session, channel)
            raise TimeoutError
        except Exception as error:
            logger.debug("The draft in {!r} was not updated: {}", session, cause(error))
            heeded = address is not None and await self._db.write(_heed, address, error, self._clock.now())
            if not (heeded or isinstance(error, RefusedError)):
                await self._db.write(drafts.give_up, session)


def _note_sent(tx: Tx, item: OutboxItem, rest: str) -> None:
    if outbox.keep_only(tx, item, rest):
        drafts.forget(tx, item.message.address.key)


def _set_back(tx: Tx, item: OutboxItem, error: Exception, now: float) -> None:
    heeded = _heed(tx, item.message.address, error, now)
    outbox.postpone(tx, item, now if heeded else now + min(2**item.attempts, _LONGEST_BACKOFF_SECONDS))


def _heed(tx: Tx, address: Address, error: Exception, now: float) -> bool:
    """Note what an error says of the whole chat, if it says anything."""
    if isinstance(error, SlowDownError):
        chats.pause(tx, address, now + max(1, error.seconds))
    elif isinstance(error, ChatClosedError):
        outbox.close_chat(tx, address.channel, address.chat_id)
    elif isinstance(error, ChatMovedError) and chats.on_platform(tx, address).chat_id != error.chat_id:
        chats.move(tx, address.channel, address.chat_id, error.chat_id)
    else:
        return False
    return True
