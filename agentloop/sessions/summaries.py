"""Text that covers a range of messages. The digest is not stored: it is the summaries that no rollup stands for."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from agentloop.sessions.session import Session
from agentloop.storage.database import Row, Tx

SummaryKind = Literal["summary", "nothing", "excerpt", "rollup"]


@dataclass(frozen=True, slots=True)
class Summary:
    kind: SummaryKind
    first_id: int
    last_id: int
    text: str
    attempts: int = 0
    retry_at: float | None = None
    """When to try again to replace this excerpt with a summary."""
    id: int = 0


def add(tx: Tx, session_id: int, summary: Summary) -> int:
    return int(
        tx.value(
            """INSERT INTO summaries (session_id, kind, first_id, last_id, text, attempts, retry_at)
               VALUES (?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            session_id,
            summary.kind,
            summary.first_id,
            summary.last_id,
            summary.text,
            summary.attempts,
            summary.retry_at,
        )
    )


def replace(tx: Tx, session_id: int, old: Summary, new: Sequence[Summary]) -> None:
    """Does nothing if `old` has gone meanwhile."""
    if tx.execute("DELETE FROM summaries WHERE id = ?", old.id):
        for summary in new:
            add(tx, session_id, summary)


def roll_up(tx: Tx, session_id: int, parts: Sequence[Summary], text: str) -> bool:
    """Let one text stand for `parts` in the digest, unless any of them has changed meanwhile."""
    if not all(tx.row("SELECT id FROM summaries WHERE id = ? AND rolled_into IS NULL", part.id) for part in parts):
        return False
    rollup = add(tx, session_id, Summary("rollup", parts[0].first_id, parts[-1].last_id, text))
    tx.execute_many("UPDATE summaries SET rolled_into = ? WHERE id = ?", [(rollup, part.id) for part in parts])
    return True


def digest(tx: Tx, session: Session) -> list[Summary]:
    """The account of what lies before the live window. A summary of live messages alone is left out."""
    if session.cleared_to == session.dropped_to:
        return []
    rows = tx.rows(
        """SELECT * FROM summaries WHERE session_id = ? AND rolled_into IS NULL AND kind <> 'nothing'
           AND first_id > ? AND first_id <= ? ORDER BY first_id""",
        session.id,
        session.dropped_to,
        session.cleared_to,
    )
    return [_summary(row) for row in rows]


def covering(tx: Tx, session_id: int) -> list[Summary]:
    """The summaries that were written from messages, in order."""
    sql = "SELECT * FROM summaries WHERE session_id = ? AND kind <> 'rollup' ORDER BY first_id"
    return [_summary(row) for row in tx.rows(sql, session_id)]


def awaiting_retry(tx: Tx, session_id: int, due_by: float) -> list[Summary]:
    sql = "SELECT * FROM summaries WHERE session_id = ? AND retry_at <= ? ORDER BY first_id"
    return [_summary(row) for row in tx.rows(sql, session_id, due_by)]


def count_failed(tx: Tx) -> int:
    return int(tx.value("SELECT COUNT(*) FROM summaries WHERE kind = 'excerpt' AND attempts > 0"))


def _summary(row: Row) -> Summary:
    return Summary(
        row["kind"], row["first_id"], row["last_id"], row["text"], row["attempts"], row["retry_at"], row["id"]
    )
