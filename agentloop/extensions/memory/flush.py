"""Gives waiting windows to the helper model, and stores the facts that come back."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from agentloop.clock import Clock
from agentloop.compaction.helper import Helper, Setback
from agentloop.config import Config
from agentloop.extensions.memory import captures, conflicts, extraction, facts
from agentloop.extensions.memory.captures import Capture
from agentloop.extensions.memory.extraction import Statement
from agentloop.extensions.memory.facts import Fact
from agentloop.extensions.memory.gate import FactType
from agentloop.extensions.memory.gate.facts import TAKEN
from agentloop.extensions.memory.scope import scope_of
from agentloop.logs import log_failure
from agentloop.providers.pool import ModelPool
from agentloop.sessions import derived
from agentloop.sessions.session import Session
from agentloop.storage.database import Database, Tx, write_until_stored
from agentloop.storage.workers import Worker
from agentloop.text import counted

_OTHER_LANGUAGE = "other language"


@dataclass(slots=True)
class FlushReport:
    """Windows, by the type that the gate gave them."""

    sent: Counter[str] = field(default_factory=Counter)
    failed: Counter[str] = field(default_factory=Counter)
    facts: int = 0

    def __str__(self) -> str:
        def by_type(windows: Counter[str]) -> str:
            return f" ({', '.join(f'{kind} {count}' for kind, count in sorted(windows.items()))})" if windows else ""

        failures = f" {self.failed.total()} failed, and are kept{by_type(self.failed)}." * bool(self.failed)
        sent = counted(self.sent.total(), "window") + by_type(self.sent)
        return f"Sent {sent}, and got {counted(self.facts, 'fact')}.{failures}"


class Flusher:
    def __init__(
        self, db: Database, worker: Worker, config: Config, clock: Clock, models: Callable[[], ModelPool]
    ) -> None:
        self._db = db
        self._worker = worker
        self._config = config
        self._clock = clock
        self._models = models

    def has_due(self, tx: Tx, now: float) -> bool:
        return bool(self._is_on and captures.next_due(tx, self._worker, now)) or bool(
            conflicts.next_due(tx, self._worker, now)
        )

    def hurry(self, tx: Tx, *, failed_too: bool) -> None:
        captures.hurry(tx, self._clock.now(), failed_too=failed_too)
        conflicts.hurry(tx, self._clock.now())

    async def flush(self) -> FlushReport:
        """All that is due now. Several flushes may run at once."""
        report, started = FlushReport(), self._clock.now()
        while self._is_on and (capture := await self._db.write(captures.claim_next, self._worker, started)):
            await self._send(capture, report)
        checked_by = self._clock.now()
        while fact_id := await self._db.read(conflicts.next_due, self._worker, checked_by):
            await self._check(fact_id)
        return report

    @property
    def _is_on(self) -> bool:
        return self._config.memory.capture != "off"

    def _helper(self, session: Session, payer: str | None) -> Helper:
        return Helper(self._db, self._models(), self._config, self._clock, session, payer)

    async def _send(self, capture: Capture, report: FlushReport) -> None:
        kind, setback = str(capture.type or _OTHER_LANGUAGE), Setback(capture.attempts, self._clock.now())
        # Turns of several people are nobody's to pay for.
        helper = self._helper(capture.session, capture.said[0].person if capture.type and capture.said else None)
        try:
            statements = await self._extract(capture, helper)
            report.facts += await write_until_stored(self._db, lambda tx: self._store(tx, capture, statements))
            report.sent[kind] += 1
        except Exception as error:
            log_failure(f"Facts were not extracted from a turn of {capture.session.key!r}", error)
            report.failed[kind] += 1
            setback = helper.setback(error, capture.attempts)
        finally:
            await write_until_stored(self._db, lambda tx: captures.put_back(tx, capture, self._worker, setback))

    async def _extract(self, capture: Capture, helper: Helper) -> list[Statement]:
        found = None
        if capture.said and helper.is_capable:
            request = extraction.request_for(capture.window, helper.prompt_budget)
            response = await helper.ask(request, capture.attempts)
            if response.finish_reason != "length":
                found = extraction.read(response.content.strip(), capture.type or FactType.explicit)
        if capture.type:
            return extraction.own_words(capture.said, capture.type) if found is None else found
        level = self._config.memory.capture
        return [each for each in found or () if level != "off" and each.type in TAKEN[level]]

    def _store(self, tx: Tx, capture: Capture, statements: Sequence[Statement]) -> int:
        now, sources = self._clock.now(), tuple(each.id for each in capture.window)
        if not captures.mark_sent(tx, capture, self._worker) or not statements:
            return 0
        scope, last = scope_of(tx, capture.session, capture.project), capture.said[-1]
        person = last.person if len({each.person for each in capture.said}) == 1 else None
        new = [
            Fact(each.text, each.type, capture.session.key, person, last.timestamp or now, sources)
            for each in statements
        ]
        stored = [facts.add(tx, scope, each, now, check_at=now) for each in new if scope]
        # A fact that is forgotten or superseded takes its window's fingerprint along, so it can be said again.
        derived.rests_on(tx, captures.TABLE, capture.id, [each.id for each in stored], facts.TABLE)
        return len(stored)

    async def _check(self, fact_id: int) -> None:
        if (check := await self._db.write(conflicts.claim, fact_id, self._config.project, self._clock.now())) is None:
            return
        helper = self._helper(check.session, check.fact.person)
        try:
            answer = (await helper.ask(check.request)).content if helper.is_capable else ""
        except Exception as error:
            log_failure(f"Fact {fact_id} was not compared with earlier ones", error)
            return
        await self._db.write(conflicts.settle, check, answer, self._clock.now())
