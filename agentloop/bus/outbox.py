"""Messages that are stored and not yet delivered."""

from collections.abc import Collection
from dataclasses import dataclass

from agentloop.bus.messages import OutboundMessage
from agentloop.storage.database import Row, Tx
from agentloop.storage.workers import Worker


@dataclass(frozen=True, slots=True)
class Parcel:
    id: int
    message: OutboundMessage
    attempts: int


def add(tx: Tx, message: OutboundMessage, now: float) -> None:
    tx.execute(
        """INSERT INTO outbox (session, channel, chat_id, thread_id, content, reply_to, created_at)
           VALUES (?, ?, ?, ?, ?, ?, ?)""",
        message.address.key,
        message.channel,
        message.chat_id,
        message.thread_id,
        message.content,
        message.reply_to,
        now,
    )


def due_sessions(tx: Tx, channels: Collection[str], worker: Worker, now: float) -> list[str]:
    scope, values = worker.scope("session")
    sql = f"""SELECT session FROM outbox o WHERE channel = ? AND retry_at <= ? AND (worker IS NULL OR worker = ?)
              AND {scope} AND id = (SELECT MIN(id) FROM outbox WHERE session = o.session)"""
    return [row["session"] for channel in channels for row in tx.rows(sql, channel, now, worker.id, *values)]


def claim_next(tx: Tx, session: str, worker: str, now: float) -> Parcel | None:
    row = tx.row(
        """UPDATE outbox SET worker = ? WHERE id = (SELECT MIN(id) FROM outbox WHERE session = ?)
           AND retry_at <= ? AND (worker IS NULL OR worker = ?) RETURNING *""",
        worker,
        session,
        now,
        worker,
    )
    return _parcel(row) if row else None


def remove(tx: Tx, parcel: Parcel) -> None:
    tx.execute("DELETE FROM outbox WHERE id = ?", parcel.id)


def postpone(tx: Tx, parcel: Parcel, until: float) -> None:
    tx.execute("UPDATE outbox SET worker = NULL, attempts = attempts + 1, retry_at = ? WHERE id = ?", until, parcel.id)


def take_all(tx: Tx, session: str) -> list[OutboundMessage]:
    rows = tx.rows("DELETE FROM outbox WHERE session = ? AND worker IS NULL RETURNING *", session)
    return [_parcel(row).message for row in sorted(rows, key=lambda row: row["id"])]


def clear(tx: Tx, session: str) -> None:
    tx.execute("DELETE FROM outbox WHERE session = ?", session)


def expire(tx: Tx, before: float) -> int:
    return tx.execute("DELETE FROM outbox WHERE created_at < ?", before)


def _parcel(row: Row) -> Parcel:
    message = OutboundMessage(
        row["channel"], row["chat_id"], row["content"], thread_id=row["thread_id"], reply_to=row["reply_to"]
    )
    return Parcel(row["id"], message, row["attempts"])
