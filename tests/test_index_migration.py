"""Format 10 packs the postings of an index that has many spaces, several blocks and wide gaps between its ids."""

import random
import sqlite3
from contextlib import closing

import psycopg
import pytest

from agentloop.extensions.memory import search
from agentloop.extensions.memory.search import lists
from agentloop.storage import postgres, schema, sqlite
from agentloop.store import open_store

DOCUMENTS = """INSERT INTO search_documents (id, kind, source_id, space, written_at, length, new_terms, traits, terms)
               VALUES (?, 'message', ?, ?, 0, 1, 1, 0, ?)"""


@pytest.fixture
def postings(tmp_path, database_url, monkeypatch):
    """Writes a store of format 9, and returns its rows of space, term, document, uses, place and asked."""
    chance, documents, rows, key = random.Random(0), [], [], 0
    for number in range(1, 900):
        key += chance.choice((1, 1, 3)) if number % 350 else 2**31 + 49_990
        space, terms = (1 if number % 8 else number), chance.sample(range(200), chance.choice((0, 100, 150)))
        documents.append((key, key, space, bytes(8 * len(terms))))
        for term in terms:
            uses, place = chance.choice((1, 2, 1000)), chance.choice((0, 9, 49_999))
            rows.append((space, term, key, uses, place, chance.randrange(2)))
    (tmp_path / "data").mkdir()
    with monkeypatch.context() as older:
        older.setattr(schema, "MIGRATIONS", schema.MIGRATIONS[:9])
        statements = schema.statements_after(0, postgres.DIALECT if database_url else sqlite.DIALECT)
    if database_url:
        with psycopg.connect(database_url) as db:
            db.execute(";".join([*statements, "CREATE TABLE agentloop_format (version INTEGER PRIMARY KEY)"]))
            db.execute("INSERT INTO agentloop_format VALUES (9)")
            db.cursor().executemany(DOCUMENTS.replace("?", "%s"), documents)
            with db.cursor().copy("COPY search_postings FROM STDIN") as copy:
                for row in rows:
                    copy.write_row(row)
            # A large index is grouped by sorting, which does not keep the order of a group's rows.
            db.execute(f"ANALYZE; ALTER DATABASE {db.info.dbname} SET enable_hashagg = off")
    else:
        with closing(sqlite3.connect(tmp_path / "data/agentloop.db")) as db, db:
            db.executescript(";".join(["BEGIN", *statements, "PRAGMA user_version = 9"]))
            db.executemany(DOCUMENTS, documents)
            db.executemany("INSERT INTO search_postings VALUES (?, ?, ?, ?, ?, ?)", rows)
    return rows


def unpacked(tx):
    """In the order in which a search reads them."""
    packed = sorted(lists.read(tx, None, 0, 200), key=lambda each: (each.space, each.term, each.start), reverse=True)
    return [
        (each.space, each.term, key, use.uses, use.place, use.asked)
        for each in packed
        for key, use in each.newest_first()
    ]


@pytest.mark.blank_database
async def test_postings_keep_their_order_and_are_removed_exactly(postings, tmp_path, database_url):
    gone = set(random.Random(1).sample(sorted({row[2] for row in postings}), 40))
    async with open_store(tmp_path / "data", database_url) as db:
        assert await db.read(unpacked) == sorted(postings, reverse=True)
        await db.write(search.remove, "message", gone)
        assert await db.read(unpacked) == sorted((row for row in postings if row[2] not in gone), reverse=True)
