"""Brings stored times back after the clock has been set back, so that nothing waits for a false future."""

import math
from contextlib import suppress

from agentloop.config.schema import LimitSettings
from agentloop.errors import ToolError
from agentloop.extensions.schedules import schedules
from agentloop.sessions import limits
from agentloop.storage.database import Database, Tx

_TOLERATED_SECONDS = 60
_PAST_TIMES = (("sessions", "last_active"), ("sessions", "idle_since"), ("inbox", "received_at"))
_RETRY_TIMES = (
    ("outbox", "retry_at"),
    ("chats", "paused_until"),
    ("summaries", "retry_at"),
    ("captures", "due_at"),
    ("facts", "check_at"),
)
_LONGEST_WAITS = (("outbox", "retry_at", 300), ("chats", "paused_until", 3600), ("strangers", "expires_at", 3600))


class ClockWatch:
    def __init__(self, db: Database, allowed: LimitSettings) -> None:
        self._db = db
        self._allowed = allowed
        self._last: float | None = None

    async def look(self, now: float) -> None:
        """At the start too, since the clock may have been set back while nothing ran."""
        if self._last is None or self._last > now + _TOLERATED_SECONDS:
            await self._db.write(_correct, self._allowed, self._last or -math.inf, now)
        self._last = now


def _correct(tx: Tx, allowed: LimitSettings, last_seen: float, now: float) -> None:
    # These can be left by a process that wrote no other sign of its clock.
    for table, column, seconds in _LONGEST_WAITS:
        _cap(tx, table, column, now + seconds, beyond=_TOLERATED_SECONDS)
    stored = [tx.value(f"SELECT MAX({column}) FROM {table}") for table, column in _PAST_TIMES]
    stored.append(tx.value("SELECT called_at FROM model_calls ORDER BY id DESC LIMIT 1"))
    reached = max([last_seen, *filter(None, stored)])
    if reached <= now + _TOLERATED_SECONDS:
        return
    _correct_schedules(tx, allowed, reached, now)
    for table, column in (*_PAST_TIMES, *_RETRY_TIMES, ("model_calls", "called_at")):
        _cap(tx, table, column, now)
    tx.execute(
        "UPDATE approvals SET expires_at = ? + expires_at - asked_at, asked_at = ? WHERE asked_at > ?", now, now, now
    )
    limits.recount_today(tx, now)


def _correct_schedules(tx: Tx, allowed: LimitSettings, reached: float, now: float) -> None:
    """One that is due later than its next repeat by the false clock was asked to start then, and stays."""
    for each in map(schedules.from_row, tx.rows("SELECT * FROM schedules WHERE next_at > ?", now)):
        limit = limits.exhausted(tx, allowed, each.person, reached)
        with suppress(ToolError):  # A missing time zone is logged when it fires.
            repeat = each.timing.after(each.next_at, limit.resets_at - 1 if limit else reached)
            if repeat is not None and each.next_at <= repeat:
                tx.execute(
                    "UPDATE schedules SET next_at = ? WHERE id = ?", each.timing.after(each.next_at, now), each.id
                )


def _cap(tx: Tx, table: str, column: str, latest: float, *, beyond: float = 0) -> None:
    tx.execute(f"UPDATE {table} SET {column} = ? WHERE {column} > ?", latest, latest + beyond)
