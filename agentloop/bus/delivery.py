"""Empties the outbox into channels: in order within a chat, and chats side by side."""

from agentloop.background import Background
from agentloop.bus import outbox
from agentloop.bus.channel import Channel
from agentloop.clock import Clock
from agentloop.logs import log_failure
from agentloop.storage.database import Database, write_patiently
from agentloop.storage.workers import Worker

_LONGEST_BACKOFF_SECONDS = 300
_SEND_TIMEOUT_SECONDS = 300


class Delivery:
    def __init__(self, db: Database, worker: Worker, clock: Clock, background: Background) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._background = background
        self.channels: dict[str, Channel] = {}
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
            for session in await self._db.read(outbox.due_sessions, pushing, self._worker, self._clock.now()):
                self.wake(session)

    def _pushes(self, name: str) -> bool:
        return name in self.channels and type(self.channels[name]).send is not Channel.send

    async def _deliver(self, session: str, channel: Channel) -> None:
        try:
            while session in self._look_again:
                self._look_again.discard(session)
                while parcel := await self._db.write(outbox.claim_next, session, self._worker.id, self._clock.now()):
                    await self._send(parcel, channel)
        finally:
            self._sending.discard(session)

    async def _send(self, parcel: outbox.Parcel, channel: Channel) -> None:
        try:
            with self._clock.move_on_after(_SEND_TIMEOUT_SECONDS) as scope:
                await channel.send(parcel.message)
            if scope.cancelled_caught:
                raise TimeoutError
        except Exception as error:
            log_failure(f"A message for the channel {channel.name} will be sent again", error)
            wait = min(2**parcel.attempts, _LONGEST_BACKOFF_SECONDS)
            await self._db.write(outbox.postpone, parcel, self._clock.now() + wait)
        else:
            await write_patiently(self._db, lambda tx: outbox.remove(tx, parcel))
