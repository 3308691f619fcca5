"""What all derived data shares: a record of the messages that it rests on, and a check that they have not changed.

Work in the background reads a `Session`, then its messages, and commits only if `is_unchanged`. What it stores names
its sources, by a range of its own or with `rests_on`, so that `loop/withdrawal.py` finds it when one of them changes.
"""

from collections.abc import Collection, Iterable

from agentloop.sessions.session import Session
from agentloop.storage.database import Tx


def note_change(tx: Tx, session: Session, message_ids: Collection[int]) -> None:
    sql = "UPDATE sessions SET edition = edition + 1, revision = revision + 1 WHERE id = ? RETURNING edition"
    edition = tx.value(sql, session.id)
    tx.execute_many(
        "INSERT INTO changes (session_id, edition, message_id) VALUES (?, ?, ?)",
        [(session.id, edition, each) for each in message_ids],
    )


def edition(tx: Tx, session_id: int) -> int | None:
    found: int | None = tx.value("SELECT edition FROM sessions WHERE id = ?", session_id)
    return found


def is_unchanged(tx: Tx, session: Session, first_id: int, last_id: int) -> bool:
    """Whether a range of messages is as it was when `session` was read."""
    sql = "SELECT edition FROM changes WHERE session_id = ? AND edition > ? AND message_id BETWEEN ? AND ? LIMIT 1"
    return edition(tx, session.id) is not None and not tx.row(sql, session.id, session.edition, first_id, last_id)


def rests_on(tx: Tx, kind: str, derived_id: int, message_ids: Iterable[int]) -> None:
    tx.execute_many(
        """INSERT INTO sources (message_id, kind, derived_id) SELECT id, ?, ? FROM messages WHERE id = ?
           ON CONFLICT DO NOTHING""",
        [(kind, derived_id, each) for each in message_ids],
    )


def sources_of(tx: Tx, kind: str, derived_id: int) -> list[int]:
    sql = "SELECT message_id FROM sources WHERE kind = ? AND derived_id = ? ORDER BY message_id"
    return [row["message_id"] for row in tx.rows(sql, kind, derived_id)]


def take_resting_on(tx: Tx, kind: str, message_ids: Iterable[int]) -> set[int]:
    """The things of a kind that rest on any of these messages. Their sources are forgotten."""
    sql = "SELECT derived_id FROM sources WHERE message_id = ? AND kind = ?"
    found = {row["derived_id"] for each in message_ids for row in tx.rows(sql, each, kind)}
    forget(tx, kind, found)
    return found


def forget(tx: Tx, kind: str, derived_ids: Iterable[int]) -> None:
    tx.execute_many("DELETE FROM sources WHERE kind = ? AND derived_id = ?", [(kind, each) for each in derived_ids])
