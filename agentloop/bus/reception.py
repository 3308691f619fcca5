"""The way in from a chat platform: strangers are turned away, and every refusal is answered in the chat."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import Protocol

from agentloop.bus import admission, chats, members, outbox, pairing, receipts
from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import InboundMessage, OutboundMessage
from agentloop.clock import Clock
from agentloop.config import Config, Role
from agentloop.errors import InboxFullError, MessageRefusedError, RateLimitError
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Address
from agentloop.storage.database import Database, Tx


class Door(Protocol):
    """What the reception needs of the bus."""

    @property
    def commands(self) -> Mapping[str, str]: ...

    def kind_of(self, message: InboundMessage) -> Kind: ...

    def announce(self, entry: Entry) -> None: ...

    def deliver(self, session: str) -> None: ...


class Reception:
    def __init__(self, db: Database, worker: str, config: Config, clock: Clock, door: Door) -> None:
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
        return self._door.commands

    async def start(self) -> None:
        self.channels |= await self._db.read(members.guarded_channels)

    async def guard(self, channel: str, allowed: Collection[str], owners: Collection[str]) -> None:
        await self._db.write(members.guard, channel, allowed, owners)
        self.channels.add(channel)

    async def role_of(self, channel: str, sender_id: str) -> Role | None:
        return await self._db.read(members.role_of, f"{channel}:{sender_id}")

    async def knows(self, address: Address) -> bool:
        return await self._db.read(sessions.find, address.key) is not None

    async def receive(self, message: InboundMessage) -> None:
        """Once this returns, the message may be acknowledged. Its `role` is looked up, whatever it says."""
        taken = await self._db.write(self._take, message, self._door.kind_of(message), self._clock.now())
        if isinstance(taken, Entry):
            self._door.announce(taken)
        elif taken:
            self._door.deliver(taken.key)

    async def chat_moved(self, channel: str, old_id: str, new_id: str) -> None:
        await self._db.write(chats.move, channel, old_id, new_id)

    async def chat_changed(self, channel: str, chat_id: str, *, is_open: bool) -> None:
        change = chats.reopen if is_open else outbox.close_chat
        await self._db.write(lambda tx: change(tx, channel, chats.stored_id(tx, channel, chat_id)))

    def _take(self, tx: Tx, message: InboundMessage, kind: Kind, now: float) -> Entry | Address | None:
        """The new entry, or else where a notice now waits."""
        role = members.role_of(tx, f"{message.channel}:{message.sender_id}")
        message = replace(message, chat_id=chats.stored_id(tx, message.channel, message.chat_id), role=role or "member")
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

    def _admit(self, tx: Tx, message: InboundMessage, kind: Kind, now: float) -> Entry | None:
        entry = admission.entry_for(message, kind, awaited=False, now=now, worker=self._worker)
        receipt = admission.admit(tx, message, entry, self._config)
        return None if receipt.duplicate else replace(entry, id=receipt.id)


def _is_news(tx: Tx, message: InboundMessage, refusal: MessageRefusedError, now: float) -> bool:
    """A flood is answered once a minute, or it would flood the outbox in turn."""
    occasion: object = message.message_id
    if isinstance(refusal, RateLimitError):
        occasion = round(now + refusal.retry_after)
    elif isinstance(refusal, InboxFullError):
        occasion = now // 60
    about = [message.channel, message.chat_id, message.sender_id, type(refusal).__name__, occasion]
    return receipts.is_first(tx, admission.address_of(message).key, about, now)
