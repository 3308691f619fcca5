"""A turn's place under the bound on concurrent turns."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio


class Place:
    def __init__(self, places: anyio.Semaphore) -> None:
        self._places = places
        self._held = False
        self._waits = 0

    async def take(self) -> None:
        await self._places.acquire()
        if self._held:
            self._places.release()
        self._held = True

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._places.release()

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """A turn that waits for a person keeps no other chat waiting."""
        self._waits += 1
        self.leave()
        try:
            yield
        finally:
            self._waits -= 1
        if not self._waits:
            await self.take()
