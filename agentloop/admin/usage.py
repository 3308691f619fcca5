"""Tokens and cost by day and by person, and what compaction saved."""

from dataclasses import dataclass

from agentloop.admin.paging import FETCHED, PAGE, Page, number_in, page_of
from agentloop.clock import Clock
from agentloop.errors import AgentLoopError
from agentloop.sessions import usage
from agentloop.sessions.usage import Totals
from agentloop.storage.database import Database, Tx

_DAY_SECONDS = 86_400
_MOST_DAYS = 366


@dataclass(frozen=True, slots=True)
class Spending:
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
class DayUsage:
    starts_at: int
    spent: Spending


@dataclass(frozen=True, slots=True)
class PersonUsage:
    person: str | None
    """None for a group's housekeeping, and for those who were erased."""
    spent: Spending


@dataclass(frozen=True, slots=True)
class UsageReport:
    total: Spending
    days: list[DayUsage]
    savings: Savings


class UsageReports:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock

    async def report(self, days: int = 30) -> UsageReport:
        """For the last so many days in UTC, today included."""

        def read(tx: Tx) -> UsageReport:
            spent = {start: _spent(totals) for start, totals in usage.grouped(tx, "day", since)}
            starts = range(since, since + days * _DAY_SECONDS, _DAY_SECONDS)
            by_day = [DayUsage(start, spent.get(start, Spending())) for start in starts]
            return UsageReport(_spent(usage.in_all(tx, since)), by_day, savings(tx, "called_at >= ?", since))

        since = self._start(days)
        return await self._db.read(read)

    async def by_person(self, days: int = 30, cursor: str | None = None) -> Page[PersonUsage]:
        """The most tokens first."""
        skipped = number_in(cursor, 0)
        found = await self._db.read(usage.heaviest_users, self._start(days), FETCHED, skipped)
        return page_of([PersonUsage(person, _spent(totals)) for person, totals in found], lambda _: skipped + PAGE)

    def _start(self, days: int) -> int:
        if not 1 <= days <= _MOST_DAYS:
            raise AgentLoopError(f"A report covers 1 to {_MOST_DAYS} days.")
        return (int(self._clock.now()) // _DAY_SECONDS - days + 1) * _DAY_SECONDS


def savings(tx: Tx, condition: str, *values: object) -> Savings:
    own = "FILTER (WHERE purpose IN ('summary', 'rendition'))"
    (row,) = tx.rows(
        f"""SELECT SUM(saved_tokens) AS left_out, SUM(input_tokens + output_tokens) {own} AS own_tokens,
            COUNT(*) {own} AS own_calls FROM model_calls WHERE {condition}""",
        *values,
    )
    left_out, own_tokens = int(row["left_out"] or 0), int(row["own_tokens"] or 0)
    return Savings(left_out, own_tokens, row["own_calls"], left_out - own_tokens)


def _spent(totals: Totals) -> Spending:
    used = totals.usage
    return Spending(
        totals.calls, totals.unpriced_calls, used.input_tokens, used.cached_tokens, used.output_tokens, used.cost
    )
