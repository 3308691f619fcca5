"""Slows down callers who would otherwise take all of the process's time."""

from collections import Counter
from collections.abc import Awaitable, Callable

import anyio

_PROMPT_IN_A_SECOND = 20
_PAUSE_SECONDS = 0.5
LARGE_BODY_BYTES = 250_000
_BYTES_IN_A_SECOND = 2_000_000
_LONGEST_GAP_SECONDS = 1


class RefusalPacing:
    """However cheap a refusal is, a client that loops on it keeps the server busy."""

    def __init__(self) -> None:
        self._second = 0
        self._refusals: Counter[str] = Counter()

    def pause_before(self, code: str, now: float) -> float:
        if int(now) != self._second:
            self._second, self._refusals = int(now), Counter()
        self._refusals[code] += 1
        return _PAUSE_SECONDS if self._refusals[code] > _PROMPT_IN_A_SECOND else 0


class LargeBodyPacing:
    """Storing a large message and building its prompt cost as much as many ordinary turns, so they are spread out."""

    def __init__(
        self,
        now: Callable[[], float] = anyio.current_time,
        sleep_until: Callable[[float], Awaitable[None]] = anyio.sleep_until,
    ) -> None:
        self._now = now
        self._sleep_until = sleep_until
        self._queue = anyio.Lock()
        self._next = 0.0

    async def wait(self, size: int) -> None:
        async with self._queue:
            await self._sleep_until(self._next)
            self._next = self._now() + min(size / _BYTES_IN_A_SECOND, _LONGEST_GAP_SECONDS)
