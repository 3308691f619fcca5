"""Adding to the index and removing from it."""

import struct
from collections.abc import Collection, Iterable, Iterator, Sequence
from itertools import islice

from agentloop.extensions.memory.search.documents import Analysed, Kind
from agentloop.storage.database import Row, Tx, marks

_TERM = struct.Struct("<q")
_TERMS_CHECKED_FOR_NEWS = 100


def add(tx: Tx, documents: Iterable[Analysed]) -> None:
    """A document replaces any earlier one of its kind and id. Each step is taken for all of them together."""
    named = {(each.document.kind, each.document.id): each for each in documents}
    _delete(tx, [row for rows in _all_stored(tx, named) for row in rows])
    spaces = _grow_spaces(tx, named.values())
    placed = [(spaces[each.document.space], each) for each in named.values()]
    tx.execute_many(
        """INSERT INTO search_documents (kind, source_id, space, session_id, written_at, length, new_terms, traits,
           terms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)""",
        [
            (
                *(each.document.kind, each.document.id, space, each.document.session_id, each.document.timestamp or 0),
                *(each.length, new_terms, each.traits, b"".join(map(_TERM.pack, sorted(each.terms)))),
            )
            for (space, each), new_terms in zip(placed, _new_terms(tx, placed), strict=True)
        ],
    )
    tx.execute_many(
        "INSERT INTO search_postings (space, term, document, uses, place, asked) VALUES (?, ?, ?, ?, ?, ?)",
        [
            (space, term, stored["id"], use.uses, use.place, int(use.asked))
            for (space, each), (stored,) in zip(placed, _all_stored(tx, named), strict=True)
            for term, use in sorted(each.terms.items())
        ],
    )


def remove(tx: Tx, kind: Kind, ids: Iterable[int]) -> None:
    for source_id in ids:
        _delete(tx, _stored(tx, kind, source_id))


def _stored(tx: Tx, kind: Kind, source_id: int) -> Sequence[Row]:
    sql = "SELECT id, space, length, terms FROM search_documents WHERE kind = ? AND source_id = ?"
    return tx.rows(sql, kind, source_id)


def _all_stored(tx: Tx, names: Collection[tuple[Kind, int]]) -> list[Sequence[Row]]:
    def look(tx: Tx) -> list[Sequence[Row]]:
        return [_stored(tx, kind, source_id) for kind, source_id in names]

    tx.prefetch(look)
    return look(tx)


def _grow_spaces(tx: Tx, documents: Iterable[Analysed]) -> dict[str, int]:
    """Returns their ids."""
    lengths: dict[str, list[int]] = {}
    for each in documents:
        lengths.setdefault(each.document.space, []).append(each.length)
    tx.execute_many(
        """INSERT INTO search_spaces (name, documents, length) VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE
           SET documents = search_spaces.documents + excluded.documents,
           length = search_spaces.length + excluded.length""",
        [(name, len(added), sum(added)) for name, added in lengths.items()],
    )

    def ids(tx: Tx) -> dict[str, int]:
        return {name: tx.value("SELECT id FROM search_spaces WHERE name = ?", name) for name in lengths}

    tx.prefetch(ids)
    return ids(tx)


def _new_terms(tx: Tx, placed: Sequence[tuple[int, Analysed]]) -> Iterator[int]:
    """For each document, how many terms neither its space nor a document before it here has."""
    tx.prefetch(lambda tx: [_unseen(tx, space, each) for space, each in placed])
    added: dict[int, set[int]] = {}
    for space, each in placed:
        unseen, earlier = _unseen(tx, space, each), added.setdefault(space, set())
        yield each.length if unseen is None else len(unseen - earlier)
        earlier.update(each.terms)


def _unseen(tx: Tx, space: int, analysed: Analysed) -> set[int] | None:
    if analysed.document.kind != "message" or not analysed.terms:
        # Facts and summaries repeat their messages, and should not lose by it.
        return None
    terms = list(islice(analysed.terms, _TERMS_CHECKED_FOR_NEWS))
    sql = f"""SELECT column1 FROM (VALUES {marks(terms, "(?)")}) AS given
              WHERE (SELECT 1 FROM search_postings WHERE space = ? AND term = given.column1 LIMIT 1) IS NULL"""
    return {row["column1"] for row in tx.rows(sql, *terms, space)}


def _delete(tx: Tx, documents: Sequence[Row]) -> None:
    for row in documents:
        key, space = row["id"], row["space"]
        tx.execute_many(
            "DELETE FROM search_postings WHERE space = ? AND term = ? AND document = ?",
            [(space, term, key) for (term,) in _TERM.iter_unpack(row["terms"])],
        )
        tx.execute("DELETE FROM search_vectors WHERE document = ?", key)
        tx.execute("DELETE FROM search_documents WHERE id = ?", key)
        tx.execute(
            "UPDATE search_spaces SET documents = documents - 1, length = length - ? WHERE id = ?", row["length"], space
        )
        tx.execute("DELETE FROM search_spaces WHERE id = ? AND documents = 0", space)
