"""Turns with replies of 200 words, on a database that is not next door."""

import asyncio
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import psycopg

from benchmarks.fleet.workers import SOUND_BUILD, Fleet, fleet
from benchmarks.measures import seconds

REPLY_WORDS = 200
_QUESTION = "Hello, how are you today?"
_LONE_DELAY_SECONDS = 0.05


@dataclass(frozen=True)
class Load:
    turns_a_second: float
    round_trips: float
    """Of one turn, as are the times. They include indexing it."""
    worker_ms: float
    database_ms: float
    unindexed_turns: int
    """When the time was up."""

    def __str__(self) -> str:
        return (
            f"{self.turns_a_second:.1f} turns a second, with {self.unindexed_turns} still to index at the end. A turn "
            f"takes {self.round_trips:.1f} round trips, {self.worker_ms:.1f} ms of the workers' CPU and "
            f"{self.database_ms:.1f} ms of the database's"
        )


def _unindexed(running: Fleet) -> int:
    with psycopg.connect(running.database_url) as connection:
        return connection.execute("SELECT COUNT(*) FROM messages WHERE noted = 0 AND role = 'user'").fetchone()[0]


async def _indexed(running: Fleet) -> None:
    while await asyncio.to_thread(_unindexed, running):
        await asyncio.sleep(0.2)


async def under_load(
    delay: float,
    duration: float,
    *,
    size: int = 1,
    chats: int = 50,
    build: Sequence[str] = SOUND_BUILD,
    **settings: object,
) -> Load:
    """Each chat is one person's, who asks again as soon as they have an answer."""
    async with fleet(size, on_postgres=True, build=build, reply_words=REPLY_WORDS, delay=0, **settings) as running:

        async def talk(chat: int, until: float) -> int:
            turns = 0
            while not turns or time.monotonic() < until:
                assert await running.workers[chat % size].ask(str(chat), _QUESTION, user=str(chat)) == 200
                turns += 1
            return turns

        def spent() -> tuple[float, ...]:
            workers = sum(each.cpu_seconds for each in running.workers)
            return running.link.round_trips, workers * 1000, running.postgres.cpu_seconds * 1000

        await asyncio.gather(*(talk(chat, 0) for chat in range(chats)))
        await _indexed(running)
        running.link.round_trip_seconds = delay
        before, started = spent(), time.monotonic()
        turns = sum(await asyncio.gather(*(talk(chat, started + duration) for chat in range(chats))))
        took, behind = time.monotonic() - started, _unindexed(running)
        await _indexed(running)
        return Load(turns / took, *((new - old) / turns for old, new in zip(before, spent(), strict=True)), behind)


async def alone(build: Sequence[str] = SOUND_BUILD) -> tuple[float, float]:
    """The round trips that a lone turn waits for, and those that an idle worker makes in a second.

    The first is the time that a long delay adds to a turn, divided by that delay.
    """
    async with fleet(1, on_postgres=True, build=build, reply_words=REPLY_WORDS, delay=0) as running:

        async def turn_seconds(delay: float) -> float:
            running.link.round_trip_seconds, times = delay, []
            for _ in range(5):
                times.append(await seconds(partial(running.workers[0].ask, "lone", _QUESTION, user="ann")))
                await _indexed(running)
                await asyncio.sleep(10 * delay)
            return statistics.median(times)

        near = await turn_seconds(0)
        waited = (await turn_seconds(_LONE_DELAY_SECONDS) - near) / _LONE_DELAY_SECONDS
        running.link.round_trip_seconds = 0
        await asyncio.sleep(1)
        before = running.link.round_trips
        took = await seconds(partial(asyncio.sleep, 8))
        return waited, (running.link.round_trips - before) / took
