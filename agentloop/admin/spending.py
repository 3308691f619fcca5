"""Tokens and cost by day and by person, and what compaction saved."""

from dataclasses import dataclass

from agentloop.admin.paging import FETCHED, Page, page_at
from agentloop.admin.parts import Parts
from agentloop.sessions import usage
from agentloop.sessions.usage import Totals
from agentloop.storage.database import Tx

_DAY_SECONDS = 86_400


@dataclass(frozen=True, slots=True)
class Spent:
    calls: int = 0
    unpriced_calls: int = 0
    input_tokens: int = 0
    cached_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = None


@dataclass(frozen=True, slots=True)
class Savings:
    left_out_tokens: int
    """Summed over the calls of turns. See `context.savings`."""
    own_tokens: int
    """The input and output of the calls that wrote summaries and renditions."""
    own_calls: int
    net_tokens: int


@dataclass(frozen=True, slots=True)
class Day:
    starts_at: int
    spent: Spent


@dataclass(frozen=True, slots=True)
class Spender:
    person: str | None
    """None for a group's housekeeping, and for those who were erased."""
    spent: Spent


@dataclass(frozen=True, slots=True)
class Report:
    total: Spent
    days: list[Day]
    savings: Savings


async def report(parts: Parts, days: int) -> Report:
    """For the last so many days in UTC, today included."""

    def read(tx: Tx) -> Report:
        spent = {start: _spent(totals) for start, totals in usage.grouped(tx, "day", since)}
        by_day = [
            Day(start, spent.get(start, Spent())) for start in range(since, since + days * _DAY_SECONDS, _DAY_SECONDS)
        ]
        return Report(_spent(usage.in_all(tx, since)), by_day, savings(tx, "called_at >= ?", since))

    since = _start(parts, days)
    return await parts.db.read(read)


async def spenders(parts: Parts, days: int, skipped: int) -> Page[Spender]:
    """The most tokens first."""
    found = await parts.db.read(usage.heaviest_users, _start(parts, days), FETCHED, skipped)
    return page_at([Spender(person, _spent(totals)) for person, totals in found], skipped)


def savings(tx: Tx, condition: str, *values: object) -> Savings:
    own = "FILTER (WHERE purpose IN ('summary', 'rendition'))"
    (row,) = tx.rows(
        f"""SELECT SUM(saved_tokens) AS left_out, SUM(input_tokens + output_tokens) {own} AS own_tokens,
            COUNT(*) {own} AS own_calls FROM model_calls WHERE {condition}""",
        *values,
    )
    left_out, own_tokens = int(row["left_out"] or 0), int(row["own_tokens"] or 0)
    return Savings(left_out, own_tokens, row["own_calls"], left_out - own_tokens)


def _start(parts: Parts, days: int) -> int:
    return (int(parts.clock.now()) // _DAY_SECONDS - days + 1) * _DAY_SECONDS


def _spent(totals: Totals) -> Spent:
    used = totals.usage
    return Spent(
        totals.calls, totals.unpriced_calls, used.input_tokens, used.cached_tokens, used.output_tokens, used.cost
    )
