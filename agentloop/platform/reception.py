"""What a platform's channel hands its messages to. Strangers are turned away, and a refusal is answered in the chat."""

from collections.abc import Collection, Mapping
from dataclasses import replace

from agentloop.bus import admission, chats, edits, inbox, outbox, receipts
from agentloop.bus.delivery import Delivery
from agentloop.bus.intake import Intake
from agentloop.bus.messages import InboundMessage, OutboundMessage
from agentloop.clock import Clock
from agentloop.config import Role
from agentloop.errors import InboxFullError, MessageRefusedError, RateLimitError
from agentloop.platform import members, pairing
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.sessions.session import Address
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.text import clean


class Reception:
    def __init__(
        self,
        db: Database,
        worker: Worker,
        clock: Clock,
        intake: Intake,
        delivery: Delivery,
        commands: Mapping[str, str],
    ) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._intake = intake
        self._delivery = delivery
        self.commands = commands
        """Each command's summary, by its name."""

    async def guard(self, channel: str, allowed: Collection[str], owners: Collection[str]) -> None:
        await self._db.write(members.guard, channel, allowed, owners)

    async def holds_lease(self, name: str) -> bool:
        """Whether this is the one process that does a job. It takes over from one that has gone or is draining."""
        holder = await self._db.read(workers.holder_of, name)
        if self._worker.shares_work and not self._intake.accepting:
            if holder == self._worker.id:
                await self._db.write(workers.release, name, holder)
            return False
        return holder == self._worker.id if holder else await self._db.write(workers.acquire, name, self._worker.id)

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
        message, role, is_closed = await self._db.read(_look_up, message)
        if is_closed:
            await self._db.write(chats.reopen, message.channel, message.chat_id)
        if role is None:
            await self._answer(message, None)
            return
        try:
            await self._intake.admit(message, awaited=False)
        except MessageRefusedError as refusal:
            await self._answer(message, refusal)

    async def revise(self, message: InboundMessage, *, deleted: bool = False) -> None:
        """A message that was received earlier now says this, or has been deleted. One that was not is passed over."""
        message, role, _ = await self._db.read(_look_up, message)
        address, person, screen = admission.address_of(message), _person(message), self._intake.screen
        receipt = receipts.receipt_id(message)
        # Someone who is no longer let in may take their words back, but not put new ones in.
        if not (receipt and (deleted or role)) or not await self._db.read(edits.is_stored, receipt):
            return
        try:
            context = screen.context(address, person, message.role, group=message.group)
            text = None if deleted else await screen.text(context, clean(message.content))
        except MessageRefusedError as refusal:
            await self._answer(message, MessageRefusedError(f"Your edit was not taken. {refusal}"))
        else:
            await self._db.write(edits.follow_platform, address.key, receipt, person, text, self._clock.now())

    async def chat_moved(self, channel: str, old_id: str, new_id: str) -> None:
        await self._db.write(chats.move, channel, old_id, new_id)

    async def chat_changed(self, channel: str, chat_id: str, *, is_open: bool) -> None:
        change = chats.reopen if is_open else outbox.close_chat
        await self._db.write(lambda tx: change(tx, channel, chats.stored_id(tx, channel, chat_id)))

    async def _answer(self, message: InboundMessage, refusal: MessageRefusedError | None) -> None:
        """With no `refusal`, its sender is a stranger."""
        address, now = admission.address_of(message), self._clock.now()

        def post(tx: Tx) -> None:
            if refusal is None:
                notice = pairing.greeting(tx, message, now)
            else:
                notice = clean(str(refusal)) if _is_news(tx, message, refusal, now) else None
            if notice:
                outbox.add(tx, OutboundMessage.to(address, notice), now)

        await self._db.write(post)
        self._delivery.wake(address.key)


def _person(message: InboundMessage) -> str:
    return f"{message.channel}:{message.sender_id}"


def _look_up(tx: Tx, message: InboundMessage) -> tuple[InboundMessage, Role | None, bool]:
    """The message with its stored chat id and its true role; that role, or None; and whether the chat was closed."""
    role = members.role_of(tx, _person(message))
    message = replace(message, chat_id=chats.stored_id(tx, message.channel, message.chat_id), role=role or "member")
    return message, role, chats.is_closed(tx, admission.address_of(message))


def _is_news(tx: Tx, message: InboundMessage, refusal: MessageRefusedError, now: float) -> bool:
    """A flood is answered once a minute, or it would flood the outbox in turn."""
    occasion: object = message.message_id or now
    if isinstance(refusal, RateLimitError):
        occasion = round(now + refusal.retry_after)
    elif isinstance(refusal, InboxFullError):
        occasion = now // 60
    about = [message.channel, message.chat_id, message.sender_id, type(refusal).__name__, occasion]
    return receipts.is_first(tx, admission.address_of(message).key, about, now)
