"""Brings stored times back after the clock has been set back, so that nothing waits for a false future."""

import math
from dataclasses import dataclass

from agentloop.clock import Clock
from agentloop.sessions import limits
from agentloop.storage.database import Database, Tx

_TOLERATED_SECONDS = 60
_PAST_TIMES = (("sessions", "last_active"), ("sessions", "idle_since"), ("inbox", "received_at"))
_RETRY_TIMES = (("outbox", "retry_at"), ("chats", "paused_until"), ("summaries", "retry_at"))
_LONGEST_WAITS = (("outbox", "retry_at", 300), ("chats", "paused_until", 3600), ("strangers", "expires_at", 3600))


@dataclass(frozen=True, slots=True)
class ClockSetBack:
    reached: float
    """The latest time that the false clock showed."""
    now: float

    def cap(self, tx: Tx, *columns: tuple[str, str]) -> None:
        for table, column in columns:
            _cap(tx, table, column, self.now)


class ClockWatch:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock
        self._last: float | None = None

    async def tick(self) -> None:
        """At the start too, since the clock may have been set back while nothing ran."""
        now = self._clock.now()
        if self._last is None or self._last > now + _TOLERATED_SECONDS:
            await self._db.write(_correct, self._last or -math.inf, now)
        self._last = now


def _correct(tx: Tx, last_seen: float, now: float) -> None:
    # These can be left by a process that wrote no other sign of its clock.
    for table, column, seconds in _LONGEST_WAITS:
        _cap(tx, table, column, now + seconds, beyond=_TOLERATED_SECONDS)
    stored = [tx.value(f"SELECT MAX({column}) FROM {table}") for table, column in _PAST_TIMES]
    stored.append(tx.value("SELECT called_at FROM model_calls ORDER BY id DESC LIMIT 1"))
    reached = max([last_seen, *filter(None, stored)])
    if reached <= now + _TOLERATED_SECONDS:
        return
    tx.fire(back := ClockSetBack(reached, now))
    back.cap(tx, *_PAST_TIMES, *_RETRY_TIMES, ("model_calls", "called_at"))
    limits.recount_today(tx, now)


def _cap(tx: Tx, table: str, column: str, latest: float, *, beyond: float = 0) -> None:
    tx.execute(f"UPDATE {table} SET {column} = ? WHERE {column} > ?", latest, latest + beyond)
