"""Those who wait in this process for the answer to their own message, wherever its turn runs."""

from dataclasses import dataclass, field

from agentloop.bus import inbox, outbox, receipts
from agentloop.bus.exchange import Exchange
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Receipt
from agentloop.events import Notice, Reply, TurnEvent
from agentloop.storage.database import Database, Tx


@dataclass(eq=False, slots=True)
class Caller:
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
    def __init__(self, db: Database) -> None:
        self._db = db
        self._waiting: dict[int, list[Caller]] = {}

    @property
    def sessions(self) -> set[str]:
        return {first.entry.session for first, *_ in self._waiting.values()}

    async def add(self, receipt: Receipt, entry: Entry) -> Exchange:
        exchange = Exchange(receipt, self._leave)
        caller = Caller(exchange, entry, may_run_elsewhere=receipt.duplicate or entry.worker is None)
        self._waiting.setdefault(receipt.id, []).append(caller)
        if receipt.duplicate:
            await self._answer_from_store(receipt.id)
        return exchange

    def wait_for(self, tx: Tx, entry: Entry) -> bool:
        """Whether anyone does."""
        return entry.id in self._waiting

    def pass_on(self, entry_id: int, event: TurnEvent) -> bool:
        """False if nobody waits here for it."""
        if isinstance(event, Reply):
            return self._end(entry_id, event)
        for caller in self._following(entry_id):
            caller.pass_on(event)
        return entry_id in self._waiting

    async def tick(self) -> None:
        """Find the replies that another process has committed, whether or not it has said so."""
        if watched := [key for key, group in self._waiting.items() if any(each.may_run_elsewhere for each in group)]:
            for entry_id in set(watched) - await self._db.peek(inbox.awaited_ids):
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

    def _following(self, entry_id: int) -> list[Caller]:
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
        caller, reply = next(iter(self._waiting.get(entry_id, ())), None), None
        if caller and caller.entry.receipt:
            reply = await self._db.peek(receipts.kept_reply, caller.entry.receipt, entry_id)
        elif not await self._take_left_reply(entry_id) and caller and entry_id in self._waiting:
            # In the chat's scope, so it comes after a turn here that has ended and has yet to hand over its reply.
            reply = await self._db.write_in([caller.entry.session], _from_outbox, caller.exchange.receipt)
        if reply:
            self._end(entry_id, reply)

    async def _take_left_reply(self, entry_id: int) -> bool:
        """Only workers that share their work leave replies for each other."""
        return False

    def _leave(self, exchange: Exchange) -> None:
        group = self._waiting.get(exchange.receipt.id, [])
        for caller in [each for each in group if each.exchange is exchange]:
            group.remove(caller)
            if not group:
                del self._waiting[exchange.receipt.id]
                self._last_has_left(caller)

    def _last_has_left(self, caller: Caller) -> None: ...


def _from_outbox(tx: Tx, receipt: Receipt) -> Reply:
    text = outbox.take_reply(tx, receipt.address.key, receipt.id)
    return receipts.GONE if text is None else Reply(text)
