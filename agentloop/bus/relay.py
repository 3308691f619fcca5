"""A turn's events, on their way to the worker at which its caller waits. The reply itself goes through the store."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import astuple, dataclass, field

import anyio

from agentloop.background import Background
from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Notice, Reply, TextDelta, TextReset, ToolFinished, ToolStarted, TurnEvent
from agentloop.errors import StorageError
from agentloop.storage.database import Database, Tx

_GATHER_SECONDS = 0.025
_EVENTS = {each.__name__: each for each in (TextDelta, TextReset, ToolStarted, ToolFinished, Notice)}


@dataclass(frozen=True, slots=True)
class Bundle:
    entry_id: int
    number: int = 0
    """It counts from 0 each time that a worker takes the turn up."""
    events: Sequence[TurnEvent] = ()
    """None at all says that the turn has ended."""

    def __str__(self) -> str:
        return json.dumps([self.entry_id, self.number, [[type(each).__name__, *astuple(each)] for each in self.events]])

    @classmethod
    def read(cls, text: str) -> "Bundle":
        entry_id, number, events = json.loads(text)
        return cls(entry_id, number, [_EVENTS[name](*values) for name, *values in events])


@dataclass(slots=True)
class _Stream:
    entry: Entry
    gathered: list[TurnEvent] = field(default_factory=list)
    bundles: int = 0


class Relay:
    def __init__(self, db: Database, background: Background) -> None:
        self._db = db
        self._background = background
        self._streams: dict[int, _Stream] = {}

    @contextmanager
    def carrying(self, entry: Entry) -> Iterator[None]:
        if entry.caller not in (None, entry.worker):
            self._streams[entry.id] = _Stream(entry)
        try:
            yield
        finally:
            self._streams.pop(entry.id, None)

    def send(self, entry_id: int, event: TurnEvent) -> bool:
        """False if no caller waits elsewhere."""
        if (stream := self._streams.get(entry_id)) and not isinstance(event, Reply):
            if not stream.gathered:
                self._background.start("Relaying a turn", self._flush_soon, entry_id)
            stream.gathered.append(event)
        return stream is not None

    async def flush(self, entry_id: int) -> None:
        if (stream := self._streams.get(entry_id)) and stream.gathered:
            bundle = Bundle(entry_id, stream.bundles, stream.gathered)
            stream.gathered, stream.bundles = [], stream.bundles + 1
            with suppress(StorageError):
                await self._db.read(tell_caller, stream.entry, bundle)

    async def _flush_soon(self, entry_id: int) -> None:
        await anyio.sleep(_GATHER_SECONDS)
        await self.flush(entry_id)


def tell_caller(tx: Tx, entry: Entry, bundle: Bundle) -> bool:
    """False if none waits at another worker."""
    if (caller := inbox.caller_of(tx, entry)) is None or caller == entry.worker:
        return False
    tx.tell(caller, str(bundle))
    return True
