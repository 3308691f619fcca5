"""Which documents hold the query's terms. The work is bounded, however large the scope is."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from agentloop.extensions.memory.search.query import Query, QueryTerm
from agentloop.extensions.memory.search.scope import SearchScope, rows_for
from agentloop.extensions.memory.search.terms import family
from agentloop.storage.database import Row, Tx, marks
from agentloop.text import fair_share

_MOST_COUNTED = 100_000
_MOST_READ = 8_000
_MOST_RELATIVES = 2_000
_MOST_WORDS_TOGETHER = 8
_NAME_WEIGHT = 0.1
_COLUMNS = "SELECT document, uses, place, asked FROM search_postings"


@dataclass(frozen=True, slots=True)
class Holders:
    """The documents that hold one term. For a common term, `found` starts with only the newest."""

    term: int
    count: int
    found: dict[int, Row]


@dataclass(frozen=True, slots=True)
class Word:
    holders: Holders
    weight: float
    place: int
    essential: bool
    """It is neither a speaker's name nor a piece of a word."""
    relatives: frozenset[int]
    """Documents that hold another word of its family."""
    family_weight: float


@dataclass(frozen=True, slots=True)
class Postings:
    words: list[Word]
    speakers: list[Holders]
    """In the order that the query names them."""


def look_up(tx: Tx, scope: SearchScope, query: Query) -> Postings:
    terms = [*(term.term for term in query.terms), *(name.said_by for name in query.names)]
    counts = {term: _count(tx, scope, term, _MOST_COUNTED // len(terms)) for term in terms}
    share = fair_share(list(counts.values()), _MOST_READ)
    holders = {
        term: Holders(term, count, _newest(tx, scope, term, share) if count else {}) for term, count in counts.items()
    }
    names = [name for name in query.names if counts[name.said_by]]
    mentions = {term for name in names for term in name.mentions}
    words = [
        _word(tx, scope, term, holders[term.term], term.term in mentions, _MOST_RELATIVES // len(query.terms))
        for term in query.terms
    ]
    return Postings(
        [word for word in words if word.holders.count or word.relatives], [holders[name.said_by] for name in names]
    )


def complete(tx: Tx, scope: SearchScope, postings: Postings, documents: Collection[int]) -> None:
    """Read what was left out about `documents`, so that an old one gets credit for common terms too."""
    for holders in (*(word.holders for word in postings.words), *postings.speakers):
        if len(holders.found) < holders.count:
            sql = f"{_COLUMNS} WHERE space IN ({marks(scope.spaces)}) AND term = ? AND document"
            unknown = [document for document in documents if document not in holders.found]
            holders.found.update(
                (row["document"], row) for row in rows_for(tx, sql, unknown, *scope.spaces, holders.term)
            )


def sessions_holding(query: Query) -> tuple[str, list[int]]:
    """SQL, and its values, for each `session_id` with the newest `message_id` that holds all of the query's words."""
    terms = [each.term for each in query.terms[:_MOST_WORDS_TOGETHER]]
    holding = "SELECT document FROM search_postings WHERE term = ? AND space IN (SELECT id FROM search_spaces)"
    sql = f"""SELECT session_id, MAX(CASE kind WHEN 'message' THEN source_id END) AS message_id FROM search_documents
              WHERE id IN ({" INTERSECT ".join([holding] * len(terms))}) GROUP BY session_id"""
    return sql, terms


def _count(tx: Tx, scope: SearchScope, term: int, most: int) -> int:
    """Up to `most` in each space: past that, a term is simply common."""
    total = 0
    for space in scope.spaces:
        total += tx.value(
            "SELECT COUNT(*) FROM (SELECT 1 FROM search_postings WHERE space = ? AND term = ? LIMIT ?) AS some_rows",
            space,
            term,
            most,
        )
    return total


def _newest(tx: Tx, scope: SearchScope, term: int, most: int) -> dict[int, Row]:
    sql = f"{_COLUMNS} WHERE space = ? AND term = ? ORDER BY document DESC LIMIT ?"
    return {row["document"]: row for space in scope.spaces for row in tx.rows(sql, space, term, most)}


def _word(tx: Tx, scope: SearchScope, term: QueryTerm, holders: Holders, is_name: bool, most_relatives: int) -> Word:
    # A speaker's name is mostly written by the others, to address them.
    weight = term.weight * (_NAME_WEIGHT if is_name else 1)
    relatives = frozenset(row["document"] for row in _relatives(tx, scope, term.term, most_relatives))
    return Word(
        holders,
        weight * scope.rarity(holders.count),
        term.place,
        weight == 1,
        relatives,
        weight * scope.rarity(holders.count + len(relatives)),
    )


def _relatives(tx: Tx, scope: SearchScope, term: int, most: int) -> Sequence[Row]:
    first, last = family(term)
    part = "SELECT document FROM search_postings WHERE space = ? AND term"
    sql = f"{part} >= ? AND term < ? UNION ALL {part} > ? AND term <= ? LIMIT ?"
    return [row for space in scope.spaces for row in tx.rows(sql, space, first, term, space, term, last, most)]
