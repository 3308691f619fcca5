"""Those who wait in this process for the answer to their own message, wherever its turn runs."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

from agentloop.background import Background
from agentloop.bus import inbox, outbox, receipts
from agentloop.bus.exchange import Exchange
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Receipt, Reply, TextReset, TurnEvent
from agentloop.bus.relay import Bundle
from agentloop.clock import Clock
from agentloop.sessions import session as sessions
from agentloop.storage.database import Database, Tx, write_patiently


@dataclass(eq=False, slots=True)
class _Caller:
    exchange: Exchange
    entry: Entry
    may_run_elsewhere: bool
    next_bundle: int = 0
    has_heard: bool = False
    """It has had events from another worker, which a takeover makes void."""


class Callers:
    def __init__(self, db: Database, clock: Clock, background: Background) -> None:
        self._db = db
        self._clock = clock
        self._background = background
        self._waiting: dict[int, list[_Caller]] = {}

    @property
    def sessions(self) -> set[str]:
        return {first.entry.session for first, *_ in self._waiting.values()}

    async def add(self, receipt: Receipt, entry: Entry) -> Exchange:
        exchange = Exchange(receipt, self._leave)
        caller = _Caller(exchange, entry, may_run_elsewhere=receipt.duplicate or entry.worker is None)
        self._waiting.setdefault(receipt.id, []).append(caller)
        if receipt.duplicate:
            await self._answer_from_store(receipt.id)
        return exchange

    def wait_for(self, tx: Tx, entry: Entry) -> bool:
        """Whether anyone does, here or at another worker."""
        return entry.id in self._waiting or inbox.caller_of(tx, entry) not in (None, entry.worker)

    def pass_on(self, entry_id: int, event: TurnEvent) -> bool:
        """An event of a turn that runs here. False if nobody waits here for it."""
        if isinstance(event, Reply):
            return self._end(entry_id, event)
        for caller in self._following(entry_id):
            _put(caller, [event], afresh=caller.has_heard)
            caller.has_heard = False
        return entry_id in self._waiting

    def hear(self, text: str) -> None:
        """After a bundle is lost the rest would not read on, so the caller gets the reply whole instead."""
        bundle = Bundle.read(text)
        if not bundle.events:
            self._background.start("Fetching a reply", self._answer_from_store, bundle.entry_id)
            return
        for caller in self._following(bundle.entry_id):
            if bundle.number in (0, caller.next_bundle):
                _put(caller, bundle.events, afresh=bundle.number == 0 and caller.has_heard)
                caller.next_bundle, caller.has_heard = bundle.number + 1, True

    async def tick(self) -> None:
        """Find the replies that another process has committed, whether or not it has said so."""
        if watched := [key for key, group in self._waiting.items() if any(each.may_run_elsewhere for each in group)]:
            for entry_id in set(watched) - await self._db.read(inbox.awaited_ids):
                await self._answer_from_store(entry_id)

    def expect_answers_from_elsewhere(self) -> None:
        for group in self._waiting.values():
            for caller in group:
                caller.may_run_elsewhere = True

    def abandon(self, entry_id: int, error: Exception) -> None:
        """Tell those who wait for a message that its answer will not come now."""
        for caller in list(self._waiting.get(entry_id, ())):
            caller.exchange.put(error)
            self._leave(caller.exchange)

    def abandon_all(self, error: Exception, session: str | None = None) -> None:
        for entry_id, (first, *_) in list(self._waiting.items()):
            if session in (None, first.entry.session):
                self.abandon(entry_id, error)

    def _following(self, entry_id: int) -> list[_Caller]:
        """A repeat joined partway, so it would get the text without its start."""
        return [each for each in self._waiting.get(entry_id, ()) if not each.exchange.receipt.duplicate]

    def _end(self, entry_id: int, reply: Reply) -> bool:
        group = self._waiting.pop(entry_id, [])
        for caller in group:
            caller.exchange.put(reply)
        return bool(group)

    async def _answer_from_store(self, entry_id: int) -> None:
        for caller in self._waiting.get(entry_id, [])[:1]:
            if caller.entry.receipt:
                reply = await self._db.read(receipts.kept_reply, caller.entry.receipt, entry_id)
            else:
                reply = await self._db.write(_take_reply, caller.exchange.receipt)
            if reply:
                self._end(entry_id, reply)

    def _leave(self, exchange: Exchange) -> None:
        receipt = exchange.receipt
        group = self._waiting.get(receipt.id, [])
        for caller in [each for each in group if each.exchange is exchange]:
            group.remove(caller)
            if not group:
                del self._waiting[receipt.id]
                if caller.entry.caller and not receipt.duplicate:
                    give_up = partial(_give_up, receipt=receipt, person=caller.entry.person, now=self._clock.now())
                    self._background.start("Leaving a request", write_patiently, self._db, give_up)


def _put(caller: _Caller, events: Sequence[TurnEvent], *, afresh: bool) -> None:
    for event in [*[TextReset()] * afresh, *events]:
        caller.exchange.put(event)


def _take_reply(tx: Tx, receipt: Receipt) -> Reply | None:
    if inbox.holds(tx, receipt.id):
        return None
    if reply := receipts.take_as_caller(tx, receipt.id):
        return reply
    text = outbox.take_reply(tx, receipt.address.key, receipt.id)
    return receipts.GONE if text is None else Reply(text)


def _give_up(tx: Tx, *, receipt: Receipt, person: str, now: float) -> None:
    """The reply goes to the outbox, whether it is still to come or has just been left for the caller."""
    inbox.forget_caller(tx, receipt.id)
    if (reply := receipts.take_as_caller(tx, receipt.id)) and sessions.find(tx, receipt.address.key):
        outbox.add_reply(tx, receipt, reply, now, person)
