"""Replies and callers, where a turn may run at another worker than the one at which its caller waits."""

from contextlib import AbstractContextManager
from functools import partial

from agentloop.background import Background
from agentloop.bus import inbox
from agentloop.bus.callers import Caller, Callers
from agentloop.bus.delivery import Delivery
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Receipt
from agentloop.bus.replies import Replies
from agentloop.clock import Clock
from agentloop.cluster import remote_replies
from agentloop.cluster.relay import EventBatch, Relay, tell_caller
from agentloop.events import Notice, Reply, TextReset, TurnEvent
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx, write_until_stored
from agentloop.storage.workers import Worker


class ClusterCallers(Callers):
    def __init__(self, db: Database, background: Background) -> None:
        super().__init__(db)
        self._background = background

    def wait_for(self, tx: Tx, entry: Entry) -> bool:
        caller = inbox.caller_of(tx, entry)
        return super().wait_for(tx, entry) or (caller not in (None, entry.worker) and caller in workers.registered(tx))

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

    async def _take_left_reply(self, entry_id: int) -> bool:
        """A tick and a notification may both get here. The chat's scope keeps the first one's write first."""
        if left := await self._db.peek(remote_replies.find, entry_id):
            session, reply = left
            close = partial(remote_replies.close, entry_id=entry_id, was_taken=self._end(entry_id, reply))
            await write_until_stored(self._db, close, scope=[session])
        return left is not None

    def _last_has_left(self, caller: Caller) -> None:
        if caller.entry.caller and not (receipt := caller.exchange.receipt).duplicate:
            give_up = partial(_give_up, entry_id=receipt.id)
            self._background.start(
                "Leaving a request", lambda: write_until_stored(self._db, give_up, scope=[caller.entry.session])
            )


class ClusterReplies(Replies):
    callers: ClusterCallers

    def __init__(self, db: Database, background: Background, delivery: Delivery, worker: Worker, clock: Clock) -> None:
        super().__init__(ClusterCallers(db, background), delivery, worker, clock)
        self._relay = Relay(db, background, self.callers.hear)

    def emit(self, about: Receipt, event: TurnEvent) -> None:
        if not self._relay.send(about.id, event):
            super().emit(about, event)

    def answering(self, entry: Entry) -> AbstractContextManager[None]:
        return self._relay.carrying(entry)

    async def flush(self, entry: Entry) -> None:
        await self._relay.flush(entry.id)

    def _leave_for_other_worker(self, tx: Tx, entry: Entry, reply: Reply) -> bool:
        caller = tell_caller(tx, entry, EventBatch(entry.id))
        if caller is None or caller == entry.worker or entry.receipt:
            return False
        remote_replies.leave(tx, entry, caller, reply, self._clock.now())
        return True


def _give_up(tx: Tx, entry_id: int) -> None:
    """The reply goes to the outbox, whether it is still to come or has just been left for the caller."""
    inbox.forget_caller(tx, entry_id)
    remote_replies.close(tx, entry_id, was_taken=False)
