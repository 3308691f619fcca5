"""The reply that is being written in the console's chat. It is kept here, so a page that reloads misses none of it."""

import asyncio

from agentloop import Address, Receipt, Reply, TextDelta, TextReset, ToolStarted, TurnEvent

CHAT = Address("console", "default")


class ConsoleDraft:
    def __init__(self) -> None:
        self._pieces: list[str] = []
        self._entry_id: int | None = None
        self.version = 0
        self._changed = asyncio.Event()

    @property
    def text(self) -> str:
        return "".join(self._pieces)

    def note(self, about: Receipt, event: TurnEvent) -> None:
        if about.address != CHAT:
            return
        if isinstance(event, TextDelta):
            if about.id != self._entry_id:
                self._entry_id, self._pieces = about.id, []
            self._pieces.append(event.text)
        elif isinstance(event, TextReset | ToolStarted | Reply) and about.id == self._entry_id:
            # The text is in the transcript by now, or void.
            self._pieces = []
        self.touch()

    def touch(self) -> None:
        self.version += 1
        self._changed.set()
        self._changed = asyncio.Event()

    async def changed_since(self, version: int) -> None:
        if version == self.version:
            await self._changed.wait()
