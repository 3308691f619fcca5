"""Calls that wait for an owner. A call that has a row here has not started, so a restart can take it up safely."""

import json
from dataclasses import dataclass

from agentloop.errors import NotFoundError
from agentloop.sessions.session import Session
from agentloop.storage.database import Row, Tx

_OPEN = "approved IS NULL AND expires_at > ? AND entry_id IN (SELECT id FROM inbox WHERE stopped_by IS NULL)"


@dataclass(frozen=True, slots=True)
class CallKey:
    entry_id: int
    message_id: int
    call_id: str


@dataclass(frozen=True, slots=True)
class Approval:
    chat: str
    question: str
    shown_in: tuple[str, ...]
    asked_at: float
    expires_at: float
    approved: bool | None = None
    id: int = 0


def find(tx: Tx, key: CallKey) -> Approval | None:
    sql = "SELECT * FROM approvals WHERE entry_id = ? AND message_id = ? AND call_id = ?"
    row = tx.row(sql, key.entry_id, key.message_id, key.call_id)
    return _approval(row) if row else None


def add(tx: Tx, key: CallKey, new: Approval) -> Approval:
    (row,) = tx.rows(
        """INSERT INTO approvals (entry_id, message_id, call_id, chat, in_owners_chats, shown_in, question, asked_at,
           expires_at) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING *""",
        *(key.entry_id, key.message_id, key.call_id, new.chat, int(new.chat not in new.shown_in)),
        *(json.dumps(new.shown_in), new.question, new.asked_at, new.expires_at),
    )
    return _approval(row)


def waiting_calls(tx: Tx, entry_id: int) -> set[str]:
    return {row["call_id"] for row in tx.rows("SELECT call_id FROM approvals WHERE entry_id = ?", entry_id)}


def open_in(tx: Tx, session: Session, now: float) -> list[Approval]:
    """Those that an owner may see and answer in this chat."""
    sql = f"SELECT * FROM approvals WHERE {_OPEN} AND (chat = ? OR (in_owners_chats = 1 AND 0 = ?)) ORDER BY id"
    return [_approval(row) for row in tx.rows(sql, now, session.key, int(session.is_group))]


def oldest_open(tx: Tx, now: float, limit: int) -> list[Approval]:
    return [_approval(row) for row in tx.rows(f"SELECT * FROM approvals WHERE {_OPEN} ORDER BY id LIMIT ?", now, limit)]


def answer(tx: Tx, approval_id: int, approved: bool, now: float) -> None:
    if not tx.execute(f"UPDATE approvals SET approved = ? WHERE id = ? AND {_OPEN}", int(approved), approval_id, now):
        raise NotFoundError(f"Request {approval_id} is no longer waiting.")


def take(tx: Tx, key: CallKey) -> bool | None:
    """Remove it, and return the owner's answer if there is one."""
    sql = "DELETE FROM approvals WHERE entry_id = ? AND message_id = ? AND call_id = ? RETURNING approved"
    approved = tx.value(sql, key.entry_id, key.message_id, key.call_id)
    return None if approved is None else bool(approved)


def _approval(row: Row) -> Approval:
    approved = None if row["approved"] is None else bool(row["approved"])
    shown_in = tuple(json.loads(row["shown_in"]))
    return Approval(row["chat"], row["question"], shown_in, row["asked_at"], row["expires_at"], approved, row["id"])
