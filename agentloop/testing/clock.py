"""A clock that moves only when it is told to."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime

import anyio

from agentloop.clock import Clock

_START = datetime(2026, 1, 5, 9, tzinfo=UTC).timestamp()


class MovableClock(Clock):
    """Timeouts fire when it passes them. A sleep, such as a retry's, moves it at once and is noted in `slept`."""

    def __init__(self, start: float = _START) -> None:
        self._now = start
        self._deadlines: dict[anyio.CancelScope, float] = {}
        self.slept: list[float] = []

    def now(self) -> float:
        return self._now

    def advance(self, seconds: float = 0, *, minutes: float = 0, hours: float = 0, days: float = 0) -> None:
        self._now += seconds + 60 * (minutes + 60 * (hours + 24 * days))
        for scope, deadline in list(self._deadlines.items()):
            if deadline <= self._now:
                scope.cancel()

    async def sleep(self, seconds: float) -> None:
        self.slept.append(seconds)
        self.advance(seconds)
        await anyio.sleep(0)

    @contextmanager
    def move_on_after(self, seconds: float) -> Iterator[anyio.CancelScope]:
        with anyio.CancelScope() as scope:
            self._deadlines[scope] = self._now + seconds
            try:
                yield scope
            finally:
                del self._deadlines[scope]
