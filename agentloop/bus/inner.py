"""The loop's side of the bus: it takes messages in, and passes a turn's events and its reply on."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import replace

from loguru import logger

from agentloop.background import Background
from agentloop.bus import admission, inbox, outbox, receipts
from agentloop.bus.callers import Callers
from agentloop.bus.channel import Channel
from agentloop.bus.consumer import Consumer
from agentloop.bus.delivery import Delivery
from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import SYSTEM_CHANNEL, InboundMessage, OutboundMessage, Receipt, Reply, TurnEvent
from agentloop.bus.stops import UnsavedStops
from agentloop.clock import Clock
from agentloop.cluster import relay, remote_replies
from agentloop.cluster.relay import EventBatch, Relay
from agentloop.config import Config
from agentloop.errors import ConfigError, NotRunningError, StorageError
from agentloop.logs import log_failure
from agentloop.metrics import Metrics
from agentloop.platform.channel import PlatformChannel
from agentloop.platform.reception import Reception
from agentloop.sessions import limits
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Address
from agentloop.storage.batching import UnavailableError
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker

_BACKLOG = 5
_SUSPENDED = "Shutting down. The message is stored, and resumes at the next start."
_KEEP_SECONDS = 7 * 86_400
_EXPIRE_EVERY_SECONDS = 3600


class InnerBus:
    def __init__(
        self, db: Database, worker: Worker, clock: Clock, config: Config, sending: Background, metrics: Metrics
    ) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._config = config
        self.metrics = metrics
        self.reception = Reception(db, worker, config, clock, self)
        self._delivery = Delivery(db, worker, clock, sending)
        self.callers = Callers(db, sending)
        self.unsaved_stops = UnsavedStops()
        self.relay = Relay(db, sending, self.callers.hear)
        self._expired_at = clock.now() - _EXPIRE_EVERY_SECONDS + 60
        self._consumer: Consumer | None = None
        self.accepting = False
        """False before the start and while shutting down, when only priority commands are taken."""

    def open(self, consumer: Consumer) -> None:
        self._consumer = consumer
        self.accepting = True

    def close(self) -> None:
        self._consumer = None
        self.accepting = False
        self.callers.abandon_all(NotRunningError(_SUSPENDED))

    @contextmanager
    def attached(self, channel: Channel) -> Iterator[None]:
        if channel.name in self._delivery.channels:
            raise ConfigError(f"Two channels are named {channel.name}.")
        self._delivery.channels[channel.name] = channel
        try:
            yield
        finally:
            del self._delivery.channels[channel.name]

    @property
    def pushing_channels(self) -> list[str]:
        """A turn that resumes at the start runs before its channel is attached, so the configuration counts too."""
        return list({*self._delivery.pushing, *(self.reception.channels & self._config.channels.keys())})

    @property
    def consumer(self) -> Consumer:
        if self._consumer is None:
            raise NotRunningError("The runtime is not running.")
        return self._consumer

    def kind_of(self, message: InboundMessage) -> Kind:
        """Raises NotRunningError where a message of its kind cannot be taken now."""
        consumer, is_text = self.consumer, message.channel == SYSTEM_CHANNEL or message.attachments
        kind = "message" if is_text else consumer.kind_of(message.content)
        if not self.accepting and kind != "priority":
            raise NotRunningError("Shutting down. The message was not taken; send it again shortly.")
        return kind

    def messenger(self, name: str) -> PlatformChannel | None:
        return channel if isinstance(channel := self._delivery.channels.get(name), PlatformChannel) else None

    def command_prefix(self, channel: str) -> str:
        return messenger.command_prefix if (messenger := self.messenger(channel)) else "/"

    def drafting(self, about: Receipt) -> AbstractContextManager[None]:
        """Within this, a chat platform shows the turn's progress."""
        wanted = about.address.channel in self.reception.channels
        return self._delivery.drafts.showing(about) if wanted else nullcontext()

    def serves(self, channel: str) -> bool:
        return channel in self._delivery.channels

    def announce(self, entry: Entry) -> None:
        """Start on an entry that the runtime itself has stored, without waiting for a tick."""
        if self._consumer and entry.worker:
            self._consumer.take(entry)

    def deliver(self, session: str) -> None:
        self._delivery.wake(session)

    def emit(self, about: Receipt, event: TurnEvent) -> None:
        is_awaited = self.relay.send(about.id, event) or self.callers.pass_on(about.id, event)
        if not is_awaited and (channel := self._delivery.channels.get(about.address.channel)):
            self._delivery.drafts.note(about, event)
            try:
                channel.show(about, event)
            except Exception as error:
                log_failure(f"The channel {channel.name} could not show an event", error)
        if isinstance(event, Reply) and not is_awaited:
            self._delivery.wake(about.address.key)

    def complete(self, tx: Tx, entry: Entry, address: Address, reply: Reply) -> None:
        """Within the commit that ends a turn or command: take the message out and put its reply where it is due."""
        caller = relay.tell_caller(tx, entry, EventBatch(entry.id))
        inbox.remove(tx, entry)
        if entry.awaited and entry.receipt:
            receipts.keep_reply(tx, entry, reply)
        elif caller and caller != entry.worker:
            remote_replies.leave(tx, entry, caller, reply, self._clock.now())
        elif not (self.callers.wait_for(tx, entry) or self._floods(tx, entry)):
            # The worker that showed the draft sends the reply, or a late edit of the one could overwrite the other.
            sender = self._worker.id if self.messenger(address.channel) else None
            outbox.add_reply(tx, Receipt(entry.id, address), reply, self._clock.now(), entry.person, sender)
        if (session := sessions.find(tx, entry.session)) and session.is_temporary:
            outbox.clear(tx, session.key)
            sessions.delete(tx, session)

    async def tick(self) -> None:
        await self._delivery.tick()
        await self.callers.tick()
        if abs(self._clock.now() - self._expired_at) >= _EXPIRE_EVERY_SECONDS:
            self._expired_at = self._clock.now()
            await self._db.write(receipts.expire, self._expired_at - _KEEP_SECONDS)
            await self._db.write(remote_replies.expire, self._expired_at - _EXPIRE_EVERY_SECONDS)
            await self._db.write(limits.expire, self._expired_at)
            if dropped := await self._db.write(outbox.expire, self._expired_at - _KEEP_SECONDS):
                logger.warning("Dropped {} messages that no channel took in 7 days", dropped)

    def _floods(self, tx: Tx, entry: Entry) -> bool:
        """Priority commands have no limit, so a member's answers to them could bury a group's other replies."""
        is_suspect = entry.kind == "priority" and entry.role != "owner"
        on_platform = is_suspect and entry.session.partition(":")[0] in self.reception.channels
        return on_platform and outbox.waiting(tx, entry.session) >= _BACKLOG

    async def admit(self, message: InboundMessage, *, awaited: bool) -> tuple[Receipt, Entry | Reply]:
        """The entry, or the reply to a stop that could not be stored."""
        message = admission.cleaned(message)
        kind = self.kind_of(message)
        entry = admission.entry_for(message, kind, awaited=awaited, now=self._clock.now(), worker=self._worker)
        if reply := self.unsaved_stops.answer_to(entry.receipt):
            return Receipt(0, admission.address_of(message), duplicate=True), reply
        try:
            receipt = await self._store(message, entry)
        except StorageError:
            if reply := await self.answer_unstored(message, awaited=awaited):
                return Receipt(0, admission.address_of(message)), reply
            raise
        if awaited and self._consumer is None:
            raise NotRunningError(_SUSPENDED)
        if not receipt.duplicate:
            self.announce(replace(entry, id=receipt.id))
        return receipt, entry

    async def answer_unstored(self, message: InboundMessage, *, awaited: bool = False) -> Reply | None:
        """Obey a stop that the store has refused. None for any other message."""
        entry = admission.entry_for(
            message, self.kind_of(message), awaited=awaited, now=self._clock.now(), worker=self._worker
        )
        if reply := await self.consumer.stop_without_writing(entry):
            self.unsaved_stops.note_answer(entry.receipt, reply)
            if not awaited:
                self.emit(Receipt(0, address := admission.address_of(message)), reply)
                self._delivery.send_unstored(OutboundMessage.to(address, reply.text, 0))
        return reply

    async def _store(self, message: InboundMessage, entry: Entry) -> Receipt:
        try:
            return await self._db.write(admission.admit, message, entry, self._config)
        except UnavailableError:
            raise
        except StorageError:
            # A worker that has just woken from a freeze can hold nothing until it has joined again.
            await self.consumer.check_workers()
            return await self._db.write(admission.admit, message, entry, self._config)
