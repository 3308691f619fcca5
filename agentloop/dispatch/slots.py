"""The bound on concurrent turns. A free slot goes to whoever holds the fewest, so a flood starves nobody."""

from collections import Counter
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Self

import anyio


class FairLimiter:
    def __init__(self, count: int) -> None:
        self._free = count
        self.room = count
        """How many turns can be here with none waiting for a slot. One that waits for a person needs none."""
        self._held: Counter[str] = Counter()
        self._waiting: dict[str, list[anyio.Event]] = {}
        """By person, those who were served longest ago first."""

    @property
    def is_full(self) -> bool:
        return not self._free

    async def acquire(self, person: str) -> None:
        if self._free:
            self._free -= 1
            self._held[person] += 1
            return
        self._waiting.setdefault(person, []).append(granted := anyio.Event())
        try:
            await granted.wait()
        except BaseException:
            if granted.is_set():
                self.release(person)
            else:
                self._leave_queue(person, granted)
            raise

    def release(self, person: str) -> None:
        self._held[person] -= 1
        if not self._held[person]:
            del self._held[person]
        if not self._waiting:
            self._free += 1
            return
        chosen = min(self._waiting, key=lambda each: (self._held[each], each == person))
        self._held[chosen] += 1
        self._leave_queue(chosen, granted := self._waiting[chosen][0])
        granted.set()

    def _leave_queue(self, person: str, ticket: anyio.Event) -> None:
        queue = self._waiting.pop(person)
        queue.remove(ticket)
        if queue:
            self._waiting[person] = queue


class TurnSlot:
    """One turn's."""

    def __init__(self, limiter: FairLimiter, person: str) -> None:
        self._limiter = limiter
        self._person = person
        self._held = False
        self._waits = 0

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.leave()

    async def take(self) -> None:
        await self._limiter.acquire(self._person)
        if self._held:
            self._limiter.release(self._person)
        self._held = True

    def leave(self) -> None:
        if self._held:
            self._held = False
            self._limiter.release(self._person)

    @asynccontextmanager
    async def vacated(self) -> AsyncIterator[None]:
        """A turn that waits for a person keeps no other chat waiting."""
        self._limiter.room += not self._waits
        self._waits += 1
        self.leave()
        try:
            yield
        finally:
            self._waits -= 1
            self._limiter.room -= not self._waits
        if not self._waits:
            await self.take()
