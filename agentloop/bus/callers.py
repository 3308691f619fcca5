"""Those who wait in this process for the answer to their own message, wherever its turn runs."""

from dataclasses import dataclass, field
from functools import partial

from agentloop.background import Background
from agentloop.bus import inbox, outbox, receipts
from agentloop.bus.exchange import Exchange
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Notice, Receipt, Reply, TextReset, TurnEvent
from agentloop.cluster import remote_replies
from agentloop.cluster.relay import EventBatch
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx, write_until_stored


@dataclass(eq=False, slots=True)
class _Caller:
    exchange: Exchange
    entry: Entry
    may_run_elsewhere: bool
    next_batch: int = 0
    notices: list[str] = field(default_factory=list)

    def pass_on(self, event: TurnEvent) -> None:
        if isinstance(event, Notice):
            self.notices.append(event.text)
        self.exchange.put(event)


class Callers:
    def __init__(self, db: Database, background: Background) -> None:
        self._db = db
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
        caller = inbox.caller_of(tx, entry)
        return entry.id in self._waiting or (caller not in (None, entry.worker) and caller in workers.registered(tx))

    def pass_on(self, entry_id: int, event: TurnEvent) -> bool:
        """An event that needs no relay. False if nobody waits here for it."""
        if isinstance(event, Reply):
            return self._end(entry_id, event)
        for caller in self._following(entry_id):
            caller.pass_on(event)
        return entry_id in self._waiting

    def hear(self, batch: EventBatch) -> None:
        """After a lost batch the text would not read on, so it comes whole with the reply instead."""
        if not batch.events:
            self._background.start("Fetching a reply", self._answer_from_store, batch.entry_id)
            return
        for caller in self._following(batch.entry_id):
            if batch.number == 0 and caller.next_batch:
                caller.exchange.put(TextReset())  # Another worker has taken the turn over.
            if reads_on := batch.number in (0, caller.next_batch):
                caller.next_batch = batch.number + 1
            for event in (each for each in batch.events if reads_on or isinstance(each, Notice)):
                caller.pass_on(event)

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
            for text in () if caller.exchange.receipt.duplicate else reply.notices:
                if text not in caller.notices:
                    caller.exchange.put(Notice(text))
            caller.exchange.put(reply)
        return bool(group)

    async def _answer_from_store(self, entry_id: int) -> None:
        caller = next(iter(self._waiting.get(entry_id, ())), None)
        if caller and caller.entry.receipt:
            reply = await self._db.read(receipts.kept_reply, caller.entry.receipt, entry_id)
        elif reply := await self._db.read(remote_replies.find, entry_id):
            was_taken = self._end(entry_id, reply)
            await write_until_stored(self._db, lambda tx: remote_replies.close(tx, entry_id, was_taken=was_taken))
        elif caller and entry_id in self._waiting:
            reply = await self._db.write(_from_outbox, caller.exchange.receipt)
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
                    give_up = partial(_give_up, entry_id=receipt.id)
                    self._background.start("Leaving a request", write_until_stored, self._db, give_up)


def _from_outbox(tx: Tx, receipt: Receipt) -> Reply:
    text = outbox.take_reply(tx, receipt.address.key, receipt.id)
    return receipts.GONE if text is None else Reply(text)


def _give_up(tx: Tx, entry_id: int) -> None:
    """The reply goes to the outbox, whether it is still to come or has just been left for the caller."""
    inbox.forget_caller(tx, entry_id)
    remote_replies.close(tx, entry_id, was_taken=False)
