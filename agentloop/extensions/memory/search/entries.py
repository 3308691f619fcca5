"""Indexed documents as ranking sees them, with their neighbours in the conversation."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter

from agentloop.extensions.memory.search.dates import DateRange
from agentloop.extensions.memory.search.documents import Kind
from agentloop.extensions.memory.search.scope import SearchScope, rows_for
from agentloop.storage.database import Row, Tx

REACH = 4
SITTING_GAP_SECONDS = 3600
_MOST_DATED = 4_000
_PLACES = "SELECT id, kind, source_id, space, session_id FROM search_documents WHERE id"
_DETAILS = (
    "SELECT id, kind, source_id, session_id, written_at, length, new_terms, traits FROM search_documents WHERE id"
)
_IN_SESSION = "SELECT id, source_id FROM search_documents WHERE session_id = ? AND space = ? AND kind = 'message'"
_AROUND = f"""
    SELECT * FROM ({_IN_SESSION} AND source_id < ? ORDER BY source_id DESC LIMIT {REACH}) AS earlier UNION ALL
    SELECT * FROM ({_IN_SESSION} AND source_id >= ? ORDER BY source_id LIMIT {REACH + 1}) AS later"""


@dataclass(slots=True)
class IndexEntry:
    key: int
    kind: Kind
    id: int
    session_id: int | None
    written_at: float
    length: int
    new_terms: int
    traits: int
    stretch: range
    """The places of the unbroken run of messages that it is part of."""
    sitting: int = 0
    """The place of the first entry of its sitting: a session's messages without a long pause."""
    opens_sitting: bool = False


def load_with_neighbours(tx: Tx, keys: Sequence[int]) -> list[IndexEntry]:
    """In the order of their conversations. An entry's index in the list is its place."""
    stretches, openers = _stretches(tx, keys)
    details = {row["id"]: row for row in rows_for(tx, _DETAILS, [key for stretch in stretches for key in stretch])}
    entries: list[IndexEntry] = []
    for stretch in stretches:
        rows = [details[key] for key in stretch if key in details]
        places = range(len(entries), len(entries) + len(rows))
        for place, row in zip(places, rows, strict=True):
            entry = _entry(row, places)
            continues = place > 0 and _same_sitting(entries[-1], entry)
            entry.sitting = entries[-1].sitting if continues else place
            entry.opens_sitting = entry.key in openers or (place > places.start and not continues)
            entries.append(entry)
    return entries


def written_in(tx: Tx, scope: SearchScope, periods: Sequence[DateRange]) -> set[int]:
    sql = """SELECT id FROM search_documents WHERE space = ? AND written_at >= ? AND written_at < ?
             ORDER BY written_at DESC LIMIT ?"""
    keys: set[int] = set()
    for period in periods:
        room = max(0, _MOST_DATED - len(keys))
        keys.update(row["id"] for space in scope.spaces for row in tx.rows(sql, space, period.start, period.end, room))
    return keys


def _stretches(tx: Tx, keys: Sequence[int]) -> tuple[list[list[int]], set[int]]:
    """The keys around each of `keys`, joined where they overlap, and those that are first in their session."""
    stretches: list[list[int]] = []
    openers: set[int] = set()
    seeds = rows_for(tx, _PLACES, keys)
    for seed in sorted(seeds, key=lambda row: (row["kind"], row["session_id"] or 0, row["space"], row["source_id"])):
        if seed["kind"] != "message" or seed["session_id"] is None:
            stretches.append([seed["id"]])
            continue
        where = (seed["session_id"], seed["space"], seed["source_id"])
        window = [row["id"] for row in sorted(tx.rows(_AROUND, *where, *where), key=itemgetter("source_id"))]
        if seed["id"] in window[:REACH]:
            openers.add(window[0])
        if stretches and stretches[-1][-1] in window:
            stretches[-1] += window[window.index(stretches[-1][-1]) + 1 :]
        elif window:
            stretches.append(window)
    return stretches, openers


def _entry(row: Row, stretch: range) -> IndexEntry:
    return IndexEntry(
        row["id"],
        row["kind"],
        row["source_id"],
        row["session_id"],
        row["written_at"],
        row["length"],
        row["new_terms"],
        row["traits"],
        stretch,
    )


def _same_sitting(earlier: IndexEntry, later: IndexEntry) -> bool:
    return (
        earlier.kind == later.kind == "message"
        and earlier.session_id is not None
        and earlier.session_id == later.session_id
        and abs(later.written_at - earlier.written_at) < SITTING_GAP_SECONDS
    )
