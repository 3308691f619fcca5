"""Search quality and speed: recall@10 on LoCoMo, and latency in a large store.

python -m benchmarks.recall LOCOMO_FOLDER [--semantic] [--latency]
"""

import argparse
import asyncio
import random
import re
import sqlite3
import statistics
import tempfile
import time
from collections.abc import Sequence
from contextlib import closing
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

from agentloop.storage import search
from agentloop.storage.database import Database
from agentloop.storage.sqlite import STORE_FILE, open_sqlite
from benchmarks.locomo import Conversation, load_conversations

IDS_PER_CONVERSATION = 100_000
PEOPLE, MESSAGES_EACH, MESSAGES_OF_ONE = 10_000, 100, 100_000
SITTING, SITTINGS_PER_COMMIT = 20, 100
Recalls = list[list[float]]


def documents_of(number: int, conversation: Conversation) -> list[search.Document]:
    return [
        search.Document("message", key, conversation.name, number, turn.text, turn.speaker, turn.timestamp)
        for key, turn in enumerate(conversation.turns, number * IDS_PER_CONVERSATION)
    ]


async def index(db: Database, conversations: Sequence[Conversation], embedder: search.Embedder | None) -> None:
    documents = {document.id: document for pair in enumerate(conversations) for document in documents_of(*pair)}
    await db.write(search.add, [search.analyse(document) for document in documents.values()])
    if embedder:
        waiting = await db.read(search.lacking_vectors, embedder.model, len(documents))
        vectors = [embedder.embed(documents[each.id].text, documents[each.id].speaker) for each in waiting]
        await db.write(search.store_vectors, list(zip(waiting, vectors, strict=True)))


def query_for(text: str, embedder: search.Embedder | None) -> search.Query:
    return search.parse_query(text, datetime.now(UTC), embedder.embed(text) if embedder else None)


async def recalls(db: Database, conversation: Conversation, embedder: search.Embedder | None) -> list[float]:
    found = []
    for question in conversation.questions:
        matches = await db.read(search.rank, [conversation.name], query_for(question.text, embedder))
        found.append(question.recall([match.id % IDS_PER_CONVERSATION for match in matches]))
    return found


def plain_bm25(conversation: Conversation) -> list[float]:
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE turns USING fts5 (text, tokenize = porter)")
        texts = (f"{turn.speaker}: {turn.text}" for turn in conversation.turns)
        db.executemany("INSERT INTO turns (rowid, text) VALUES (?, ?)", enumerate(texts))

        def hits(text: str) -> list[int]:
            words = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", text))
            return [key for (key,) in db.execute("SELECT rowid FROM turns(?) ORDER BY rank LIMIT 10", [words])]

        return [question.recall(hits(question.text)) for question in conversation.questions]


def print_header(conversations: Sequence[Conversation]) -> None:
    print(f"{'recall@10':32}    all", *(f"{conversation.name:>6}" for conversation in conversations))


def print_recalls(method: str, found: Recalls) -> None:
    everything = [recall for conversation in found for recall in conversation]
    print(f"{method:32}", *(f"{statistics.mean(part):6.3f}" for part in (everything, *found)), flush=True)


async def measure_recall(conversations: Sequence[Conversation], embedder: search.Embedder | None) -> None:
    print_header(conversations)
    print_recalls("plain BM25", [plain_bm25(conversation) for conversation in conversations])
    with tempfile.TemporaryDirectory() as folder:
        async with open_sqlite(Path(folder)) as db:
            await index(db, conversations, embedder)
            print_recalls("default", [await recalls(db, conversation, None) for conversation in conversations])
            if embedder:
                print_recalls("semantic", [await recalls(db, conversation, embedder) for conversation in conversations])


async def fill(db: Database, turns: Sequence[search.Analysed], people: int, each: int) -> None:
    """People take turns to have a sitting, so that their rows are mixed as in a real store."""
    batch: list[search.Analysed] = []
    for sitting in range(people * each // SITTING):
        person, day = sitting % people, sitting // people
        for step in range(SITTING):
            turn = turns[(person * each + day * SITTING + step) % len(turns)]
            written = datetime(2020, 1, 1, tzinfo=UTC).timestamp() + day * 8 * 3600 + step * 60
            key = sitting * SITTING + step
            document = replace(turn.document, id=key, space=str(person), session_id=person, timestamp=written)
            batch.append(replace(turn, document=document))
        if len(batch) == SITTING * SITTINGS_PER_COMMIT:
            await db.write(search.add, batch)
            batch = []
    await db.write(search.add, batch)


async def measure_latency(conversations: Sequence[Conversation], people: int, each: int) -> None:
    documents = [document for pair in enumerate(conversations) for document in documents_of(*pair)]
    questions = [question.text for conversation in conversations for question in conversation.questions]
    started = time.perf_counter()
    turns = [search.analyse(document) for document in documents]
    analysis = (time.perf_counter() - started) / len(turns)
    chance, seconds = random.Random(0), []
    with tempfile.TemporaryDirectory() as folder:
        async with open_sqlite(Path(folder)) as db:
            started = time.perf_counter()
            await fill(db, turns, people, each)
            storing = (time.perf_counter() - started) / (people * each)
            for question in questions:
                started = time.perf_counter()
                await db.read(search.rank, [str(chance.randrange(people))], query_for(question, None))
                seconds.append(time.perf_counter() - started)
        size = (Path(folder) / STORE_FILE).stat().st_size / (people * each)
    print(
        f"{people:,} x {each:,} messages: a search takes {statistics.median(seconds) * 1000:.1f} ms at the median and "
        f"{statistics.quantiles(seconds, n=20)[-1] * 1000:.1f} ms at p95. A message takes {analysis * 1000:.2f} ms to "
        f"analyse, {storing * 1000:.2f} ms to store, and {size:.0f} bytes.",
        flush=True,
    )


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("locomo", type=Path, help="a folder of conversations, as *.json.gz")
    parser.add_argument("--semantic", action="store_true", help="also measure recall with embeddings")
    parser.add_argument("--latency", action="store_true", help="also build large stores, which takes minutes")
    options = parser.parse_args()
    conversations = load_conversations(options.locomo)
    await measure_recall(conversations, search.Embedder() if options.semantic else None)
    if options.latency:
        for people, each in ((1, MESSAGES_OF_ONE), (PEOPLE // 100, MESSAGES_EACH), (PEOPLE, MESSAGES_EACH)):
            await measure_latency(conversations, people, each)


if __name__ == "__main__":
    asyncio.run(main())
