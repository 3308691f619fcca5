"""The durable buffer of flagged windows. It names their messages and holds no text. A sent one stays, as seen."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentloop.compaction.helper import Setback
from agentloop.extensions.memory.gate import FactType, fingerprint, screened
from agentloop.extensions.memory.scope import owner_of
from agentloop.sessions import derived, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx
from agentloop.storage.workers import Worker

TABLE = "captures"
_DELAY_SECONDS = 3  # A turn that is undone or retried at once then costs no call.


@dataclass(frozen=True, slots=True)
class Flag:
    type: FactType | None
    """None for turns that the gate could not read."""
    turns: Sequence[Message]
    window: Sequence[Message]
    """What the extractor may see of them."""


@dataclass(frozen=True, slots=True)
class Capture:
    id: int
    session: Session
    project: str
    type: FactType | None
    window: list[Message]
    attempts: int

    @property
    def said(self) -> list[Message]:
        return [each for each in self.window if each.role == "user"]


def add(tx: Tx, session: Session, project: str, flag: Flag, now: float) -> None:
    """A window that has been seen is dropped. In a group, the same words from someone else are not the same."""
    speakers = [Message("user", f"{each.person} ") for each in flag.window[:1] if session.is_group]
    capture_id = tx.value(
        """INSERT INTO captures (session_id, first_id, last_id, owner, project, type, fingerprint, due_at)
           VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING RETURNING id""",
        *(session.id, flag.turns[0].id, flag.turns[-1].id, owner_of(session), project, flag.type and flag.type.value),
        *(fingerprint([*speakers, *flag.window]), now + _DELAY_SECONDS),
    )
    if capture_id:
        derived.rests_on(tx, TABLE, capture_id, [each.id for each in flag.window])


def next_due(tx: Tx, worker: Worker, now: float) -> int | None:
    """An owner's windows go one at a time, so that a correction never overtakes what it corrects."""
    scope, values = worker.scope("s.key")
    found: int | None = tx.value(
        f"""SELECT c.id FROM captures c CROSS JOIN sessions s WHERE s.id = c.session_id AND due_at <= ? AND {scope}
            AND s.paused_from IS NULL
            AND c.owner NOT IN (SELECT owner FROM captures WHERE worker IS NOT NULL) ORDER BY due_at, c.id LIMIT 1""",
        *(now, *values),
    )
    return found


def claim_next(tx: Tx, worker: Worker, now: float) -> Capture | None:
    row = tx.row("UPDATE captures SET worker = ? WHERE id = ? RETURNING *", worker.id, next_due(tx, worker, now))
    if row is None or (session := sessions.by_id(tx, row["session_id"])) is None:
        return None
    sources = set(derived.sources_of(tx, TABLE, row["id"]))
    turns = transcript.between(tx, session.id, row["first_id"], row["last_id"])
    window = [each for each in screened(turns) if each.id in sources]
    kind = FactType(row["type"]) if row["type"] else None
    return Capture(row["id"], session, row["project"], kind, window, row["attempts"])


def mark_sent(tx: Tx, capture: Capture, worker: Worker) -> bool:
    """False if it has been withdrawn meanwhile."""
    sql = "UPDATE captures SET waits = 0, due_at = NULL, worker = NULL WHERE id = ? AND worker = ?"
    return bool(tx.execute(sql, capture.id, worker.id))


def put_back(tx: Tx, capture: Capture, worker: Worker, setback: Setback) -> None:
    sql = "UPDATE captures SET attempts = ?, due_at = ?, worker = NULL WHERE id = ? AND worker = ?"
    tx.execute(sql, setback.attempts, setback.retry_at, capture.id, worker.id)


def hurry(tx: Tx, now: float, *, failed_too: bool) -> None:
    tx.execute("UPDATE captures SET due_at = ? WHERE waits = 1 AND (attempts = 0 OR 1 = ?)", now, int(failed_too))


def hurry_session(tx: Tx, session: str, now: float) -> int:
    """Returns how many of its windows have yet to have their first try."""
    sql = """UPDATE captures SET due_at = ? WHERE waits = 1 AND attempts = 0 AND (due_at IS NULL OR due_at <= ?)
             AND session_id = (SELECT id FROM sessions WHERE key = ?)"""
    return tx.execute(sql, now, now + _DELAY_SECONDS, session)


def count_failed(tx: Tx) -> int:
    return int(tx.value("SELECT COUNT(*) FROM captures WHERE waits = 1 AND attempts > 0"))
