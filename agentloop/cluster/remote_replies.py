"""Replies to messages with no id of their own, left for a caller at another worker.

They are kept as receipts, so they are withdrawn and erased as those are.
"""

from dataclasses import replace

from agentloop.bus import outbox, receipts
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Receipt
from agentloop.events import Reply
from agentloop.sessions import session as sessions
from agentloop.storage import workers
from agentloop.storage.database import Row, Tx

_POSTED = ""


def leave(tx: Tx, entry: Entry, caller: str, reply: Reply, now: float) -> None:
    receipts.add(tx, named := replace(entry, receipt=_name(entry.id), received_at=now))
    receipts.keep_reply(tx, named, reply)
    tx.defer("UPDATE receipts SET caller = ? WHERE id = ?", caller, named.receipt)
    if caller not in workers.registered(tx):
        tx.require_exclusive()
        post_for(tx, caller)


def find(tx: Tx, entry_id: int) -> tuple[str, Reply] | None:
    """With its session's key."""
    row = tx.row("SELECT session, reply FROM receipts WHERE id = ?", _name(entry_id))
    return (row["session"], receipts.read_reply(row["reply"])) if row and row["reply"] else None


def close(tx: Tx, entry_id: int, *, was_taken: bool) -> None:
    """It is in the outbox afterwards only if nobody took it."""
    for row in tx.rows("DELETE FROM receipts WHERE id = ? RETURNING *", _name(entry_id)):
        if was_taken and row["caller"] == _POSTED:
            outbox.take_reply(tx, row["session"], entry_id)
        elif not was_taken and row["caller"] != _POSTED:
            _post(tx, row)


def post_for(tx: Tx, caller: str) -> None:
    """That worker has gone. It may only be frozen, so its replies stay here too."""
    for row in tx.rows("UPDATE receipts SET caller = ? WHERE caller = ? RETURNING *", _POSTED, caller):
        _post(tx, row)


def expire(tx: Tx, before: float) -> None:
    for row in tx.rows("SELECT inbox_id FROM receipts WHERE caller IS NOT NULL AND received_at < ?", before):
        close(tx, row["inbox_id"], was_taken=False)


def _post(tx: Tx, row: Row) -> None:
    if row["reply"] and (session := sessions.find(tx, row["session"])):
        about = Receipt(row["inbox_id"], session.address)
        outbox.add_reply(tx, about, receipts.read_reply(row["reply"]), row["received_at"], row["person"])


def _name(entry_id: int) -> str:
    return f"left {entry_id}"
