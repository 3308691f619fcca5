"""The messages that a fact or a case came from."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentloop.providers.model import MessageRole
from agentloop.storage.database import Tx, marks

_QUOTED_CHARACTERS = 300
_MOST_SOURCES = 24


@dataclass(frozen=True, slots=True)
class SourceMessage:
    message_id: int
    session: str
    role: MessageRole
    text: str


def quoted(tx: Tx, message_ids: Sequence[int]) -> list[SourceMessage]:
    if not (ids := message_ids[:_MOST_SOURCES]):
        return []
    rows = tx.rows(
        f"""SELECT m.id, m.role, s.key, SUBSTR(m.content, 1, {_QUOTED_CHARACTERS}) AS text
            FROM messages m JOIN sessions s ON s.id = m.session_id WHERE m.id IN ({marks(ids)}) ORDER BY m.id""",
        *ids,
    )
    return [SourceMessage(row["id"], row["key"], row["role"], row["text"]) for row in rows]
