"""Tokens and cost by day and by person, and what compaction saved."""

from dataclasses import dataclass

from agentloop.inspection.paging import FETCHED, PAGE, Page
from agentloop.loop.parts import Parts
from agentloop.storage.database import Row, Tx

_DAY_SECONDS = 86_400
_SUMS = """COUNT(*) AS calls, COUNT(*) - COUNT(cost) AS unpriced, SUM(cost) AS cost, SUM(input_tokens) AS input,
           SUM(output_tokens) AS output, SUM(cached_tokens) AS cached"""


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
        recent = "FROM model_calls WHERE called_at >= ?"
        rows = tx.rows(f"SELECT CAST(called_at AS BIGINT) / {_DAY_SECONDS} AS day, {_SUMS} {recent} GROUP BY 1", since)
        spent = {row["day"] * _DAY_SECONDS: _spent(row) for row in rows}
        starts = range(since, since + days * _DAY_SECONDS, _DAY_SECONDS)
        (total,) = tx.rows(f"SELECT {_SUMS} {recent}", since)
        by_day = [Day(start, spent.get(start, Spent())) for start in starts]
        return Report(_spent(total), by_day, savings(tx, "called_at >= ?", since))

    since = _start(parts, days)
    return await parts.db.read(read)


async def spenders(parts: Parts, days: int, skipped: int) -> Page[Spender]:
    """The most tokens first."""
    sql = f"""SELECT person, {_SUMS} FROM model_calls WHERE called_at >= ? GROUP BY person
              ORDER BY SUM(input_tokens + output_tokens) DESC, person LIMIT ? OFFSET ?"""
    since = _start(parts, days)
    rows = await parts.db.read(lambda tx: tx.rows(sql, since, FETCHED, skipped))
    following = str(skipped + PAGE) if len(rows) > PAGE else None
    return Page([Spender(row["person"], _spent(row)) for row in rows[:PAGE]], following)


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


def _spent(row: Row) -> Spent:
    sent, cached, written = (int(row[column] or 0) for column in ("input", "cached", "output"))
    return Spent(row["calls"], row["unpriced"], sent, cached, written, row["cost"])
