"""Adding to the index and removing from it."""

import struct
from collections.abc import Iterable, Sequence
from itertools import islice

from agentloop.extensions.memory.search.documents import Analysed, Kind
from agentloop.storage.database import Row, Tx, marks

_TERM = struct.Struct("<q")
_TERMS_CHECKED_FOR_NEWS = 100


def add(tx: Tx, documents: Iterable[Analysed]) -> None:
    """A document replaces any earlier one of its kind and id."""
    for analysed in documents:
        document = analysed.document
        _delete(tx, _stored(tx, document.kind, document.id))
        space = _grow_space(tx, document.space, 1, analysed.length)
        key = tx.value(
            """INSERT INTO search_documents (kind, source_id, space, session_id, written_at, length, new_terms, traits,
               terms) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?) RETURNING id""",
            document.kind,
            document.id,
            space,
            document.session_id,
            document.timestamp or 0,
            analysed.length,
            _new_terms(tx, space, analysed),
            analysed.traits,
            b"".join(map(_TERM.pack, sorted(analysed.terms))),
        )
        tx.execute_many(
            "INSERT INTO search_postings (space, term, document, uses, place, asked) VALUES (?, ?, ?, ?, ?, ?)",
            [(space, term, key, use.uses, use.place, int(use.asked)) for term, use in sorted(analysed.terms.items())],
        )


def remove(tx: Tx, kind: Kind, ids: Iterable[int]) -> None:
    for source_id in ids:
        _delete(tx, _stored(tx, kind, source_id))


def _stored(tx: Tx, kind: Kind, source_id: int) -> Sequence[Row]:
    sql = "SELECT id, space, length, terms FROM search_documents WHERE kind = ? AND source_id = ?"
    return tx.rows(sql, kind, source_id)


def _grow_space(tx: Tx, name: str, documents: int, length: int) -> int:
    return int(
        tx.value(
            """INSERT INTO search_spaces (name, documents, length) VALUES (?, ?, ?) ON CONFLICT (name) DO UPDATE
               SET documents = search_spaces.documents + excluded.documents,
               length = search_spaces.length + excluded.length RETURNING id""",
            name,
            documents,
            length,
        )
    )


def _new_terms(tx: Tx, space: int, analysed: Analysed) -> int:
    if analysed.document.kind != "message" or not analysed.terms:
        # Facts and summaries repeat their messages, and should not lose by it.
        return analysed.length
    terms = list(islice(analysed.terms, _TERMS_CHECKED_FOR_NEWS))
    return int(
        tx.value(
            f"""SELECT COUNT(*) FROM (VALUES {marks(terms, "(?)")}) AS given
                WHERE (SELECT 1 FROM search_postings WHERE space = ? AND term = given.column1 LIMIT 1) IS NULL""",
            *terms,
            space,
        )
    )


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
