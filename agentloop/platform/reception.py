"""The way in from a chat platform: strangers are turned away, and every refusal is answered in the chat."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Protocol

from agentloop.bus import admission, chats, inbox, outbox, receipts
from agentloop.bus.consumer import Consumer
from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import InboundMessage, OutboundMessage, Reply
from agentloop.bus.stops import UnsavedStops
from agentloop.clock import Clock
from agentloop.config import Config, Role
from agentloop.errors import InboxFullError, MessageRefusedError, RateLimitError, StorageError
from agentloop.platform import members, pairing
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.sessions.session import Address
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.text import clean


class Door(Protocol):
    """What the reception needs of the bus."""

    accepting: bool
    unsaved_stops: UnsavedStops

    @property
    def consumer(self) -> Consumer: ...

    def kind_of(self, message: InboundMessage) -> Kind: ...

    async def answer_unstored(self, message: InboundMessage) -> Reply | None: ...

    def announce(self, entry: Entry) -> None: ...

    def deliver(self, session: str) -> None: ...


class Reception:
    def __init__(self, db: Database, worker: Worker, config: Config, clock: Clock, door: Door) -> None:
        self._db = db
        self._worker = worker
        self._config = config
        self._clock = clock
        self._door = door
        self.channels: set[str] = set()
        """The channels that come in this way, in this process or in an earlier one."""

    @property
    def commands(self) -> Mapping[str, str]:
        """Each command's summary, by its name."""
        return self._door.consumer.commands

    async def start(self) -> None:
        self.channels |= await self._db.read(members.guarded_channels)

    async def guard(self, channel: str, allowed: Collection[str], owners: Collection[str]) -> None:
        await self._db.write(members.guard, channel, allowed, owners)
        self.channels.add(channel)

    async def holds_lease(self, duty: str) -> bool:
        """Whether this is the one process that does it. It takes over from one that has gone or is draining."""
        holder = await self._db.read(workers.holder_of, duty)
        if self._worker.shares_work and not self._door.accepting:
            if holder == self._worker.id:
                await self._db.write(workers.release, duty, holder)
            return False
        return holder == self._worker.id if holder else await self._db.write(workers.acquire, duty, self._worker.id)

    async def role_of(self, channel: str, sender_id: str) -> Role | None:
        return await self._db.read(members.role_of, f"{channel}:{sender_id}")

    async def knows(self, address: Address) -> bool:
        """Whether the agent has been drawn into a conversation there. A command alone does not count."""

        def has_turn(tx: Tx) -> bool:
            session = sessions.find(tx, address.key)
            return session is not None and bool(transcript.has_any(tx, session.id) or inbox.next_turn(tx, session.key))

        return await self._db.read(has_turn)

    async def receive(self, message: InboundMessage) -> None:
        """Once this returns, the message may be acknowledged. Its `role` is looked up, whatever it says."""
        try:
            taken = await self._db.write(self._take, message, self._door.kind_of(message), self._clock.now())
        except StorageError:
            known, role = await self._db.read(_looked_up, message)
            if role and (self._was_answered(known) or await self._door.answer_unstored(admission.cleaned(known))):
                return
            raise
        if isinstance(taken, Entry):
            self._door.announce(taken)
        elif taken:
            self._door.deliver(taken.key)

    async def revise(self, message: InboundMessage, *, deleted: bool = False) -> None:
        """A message that was received earlier now says this, or has been deleted. One that was not is passed over."""
        reviser, now = self._door.consumer.reviser, self._clock.now()

        def follow(tx: Tx) -> None:
            stored = replace(message, chat_id=chats.stored_id(tx, message.channel, message.chat_id))
            person, text = f"{stored.channel}:{stored.sender_id}", None if deleted else clean(stored.content)
            # Someone who is no longer let in may take their words back, but not put new ones in.
            if (receipt := receipts.receipt_id(stored)) and (deleted or members.role_of(tx, person)):
                reviser.follow_platform(tx, admission.address_of(stored).key, receipt, person, text, now)

        await self._db.write(follow)

    async def chat_moved(self, channel: str, old_id: str, new_id: str) -> None:
        await self._db.write(chats.move, channel, old_id, new_id)

    async def chat_changed(self, channel: str, chat_id: str, *, is_open: bool) -> None:
        change = chats.reopen if is_open else outbox.close_chat
        await self._db.write(lambda tx: change(tx, channel, chats.stored_id(tx, channel, chat_id)))

    def _take(self, tx: Tx, message: InboundMessage, kind: Kind, now: float) -> Entry | Address | None:
        """The new entry, or else where a notice now waits."""
        message, role = _looked_up(tx, message)
        if self._was_answered(message):
            return None
        chats.reopen(tx, message.channel, message.chat_id)
        try:
            if role:
                return self._admit(tx, admission.cleaned(message), kind, now)
            notice = pairing.greeting(tx, message, now)
        except MessageRefusedError as refusal:
            notice = str(refusal) if _is_news(tx, message, refusal, now) else None
        if notice is None:
            return None
        outbox.add(tx, OutboundMessage.to(address := admission.address_of(message), notice), now)
        return address

    def _was_answered(self, message: InboundMessage) -> bool:
        return self._door.unsaved_stops.answer_to(receipts.receipt_id(message)) is not None

    def _admit(self, tx: Tx, message: InboundMessage, kind: Kind, now: float) -> Entry | None:
        entry = admission.entry_for(message, kind, awaited=False, now=now, worker=self._worker)
        receipt = admission.admit(tx, message, entry, self._config)
        return None if receipt.duplicate else replace(entry, id=receipt.id)


def _looked_up(tx: Tx, message: InboundMessage) -> tuple[InboundMessage, Role | None]:
    role = members.role_of(tx, f"{message.channel}:{message.sender_id}")
    return replace(message, chat_id=chats.stored_id(tx, message.channel, message.chat_id), role=role or "member"), role


def _is_news(tx: Tx, message: InboundMessage, refusal: MessageRefusedError, now: float) -> bool:
    """A flood is answered once a minute, or it would flood the outbox in turn."""
    occasion: object = message.message_id
    if isinstance(refusal, RateLimitError):
        occasion = round(now + refusal.retry_after)
    elif isinstance(refusal, InboxFullError):
        occasion = now // 60
    about = [message.channel, message.chat_id, message.sender_id, type(refusal).__name__, occasion]
    return receipts.is_first(tx, admission.address_of(message).key, about, now)
