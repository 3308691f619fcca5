"""What the bus needs of the loop that it feeds."""

from collections.abc import Mapping
from typing import Protocol

from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import Reply
from agentloop.storage.database import Tx


class Reviser(Protocol):
    def delete_message(self, tx: Tx, key: str, message_id: int, now: float) -> int: ...

    def follow_platform(self, tx: Tx, key: str, receipt: str, person: str, text: str | None, now: float) -> None: ...


class Consumer(Protocol):
    @property
    def commands(self) -> Mapping[str, str]: ...

    @property
    def reviser(self) -> Reviser: ...

    def kind_of(self, text: str) -> Kind: ...

    def take(self, entry: Entry) -> None: ...

    async def stop_without_writing(self, entry: Entry) -> Reply | None:
        """Answer a message that the store has no room for. None unless it is a stop."""

    async def check_workers(self) -> None: ...
