"""The list of sessions, and its search."""

from dataclasses import dataclass
from datetime import UTC, datetime

from agentloop.admin.paging import FETCHED, Page, containing, page_of
from agentloop.admin.parts import Parts
from agentloop.extensions.memory import search
from agentloop.storage.database import Row, Tx

_PREVIEW_CHARACTERS = 200
_MOST_WORDS = 8
_HOLDING_TERM = "SELECT document FROM search_postings WHERE term = ? AND space IN (SELECT id FROM search_spaces)"


@dataclass(frozen=True, slots=True)
class Position:
    """A place in the list, which is ordered by activity."""

    last_active: float
    id: int


@dataclass(frozen=True, slots=True)
class Listed:
    key: str
    person: str | None
    is_group: bool
    turns: int
    last_active: float
    is_compacted: bool
    preview: str
    """The start of the message that matched, or else of the last one from a person."""
    match_id: int | None


async def listing(parts: Parts, query: str, before: Position | None) -> Page[Listed]:
    """The most recently active first. `query` is part of a key or a person, or words that one message holds."""
    now = datetime.fromtimestamp(parts.clock.now(), UTC)
    terms = [each.term for each in search.parse_query(query, now).terms[:_MOST_WORDS]]
    return await parts.db.read(_listing, query, terms, before)


def _listing(tx: Tx, query: str, terms: list[int], before: Position | None) -> Page[Listed]:
    conditions = ["s.is_temporary = 0 AND s.parent IS NULL AND s.turns > 0"]
    source, match_id, values = "sessions s", "NULL", list[object]()
    if terms:
        source += f""" LEFT JOIN (
            SELECT session_id, MAX(CASE kind WHEN 'message' THEN source_id END) AS message_id FROM search_documents
            WHERE id IN ({" INTERSECT ".join([_HOLDING_TERM] * len(terms))}) GROUP BY session_id
        ) hit ON hit.session_id = s.id"""
        match_id = "hit.message_id"
        values += terms
    if query:
        named, patterns = containing(query, "s.key", "s.person")
        conditions.append(f"({named} OR {match_id} IS NOT NULL)")
        values += patterns
    if before:
        conditions.append("(s.last_active, s.id) < (?, ?)")
        values += [before.last_active, before.id]
    rows = tx.rows(
        f"""SELECT s.*, {match_id} AS match_id FROM {source} WHERE {" AND ".join(conditions)}
            ORDER BY s.last_active DESC, s.id DESC LIMIT ?""",
        *(*values, FETCHED),
    )
    return page_of(rows, lambda row: _listed(tx, row), lambda row: f"{row['last_active']!r}_{row['id']}")


def _listed(tx: Tx, row: Row) -> Listed:
    start = f"SELECT SUBSTR(content, 1, {_PREVIEW_CHARACTERS}) FROM messages"
    if row["match_id"]:
        preview = tx.value(f"{start} WHERE id = ?", row["match_id"])
    else:
        preview = tx.value(f"{start} WHERE session_id = ? AND role = 'user' ORDER BY id DESC LIMIT 1", row["id"])
    return Listed(
        key=row["key"],
        person=row["person"],
        is_group=bool(row["is_group"]),
        turns=row["turns"],
        last_active=row["last_active"],
        is_compacted=row["cleared_to"] > row["dropped_to"],
        preview=preview or "",
        match_id=row["match_id"],
    )
