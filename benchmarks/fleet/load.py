"""Each function takes one measurement of a fleet."""

import asyncio
import itertools
import statistics
import time
from contextlib import suppress
from functools import partial

import aiohttp
import psycopg

from agentloop.plugins import read_config
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.sessions.session import Address
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx
from agentloop.store import open_store
from benchmarks.fleet.model import HANG
from benchmarks.fleet.workers import Worker, fleet
from benchmarks.measures import medians, seconds

_GREETING = "Hello, how are you today?"
_WORK = """SELECT xact_commit, tup_inserted + tup_updated + tup_deleted, (pg_current_wal_lsn() - '0/0')::bigint
           FROM pg_stat_database WHERE datname = current_database()"""


async def _hang(worker: Worker, session: str) -> None:
    with suppress(aiohttp.ClientError):
        await worker.ask(session, HANG)


async def takeover_and_stop() -> tuple[float, float]:
    """The longest of each. A takeover lasts from the fault until the model is asked again for a turn that hung."""
    async with fleet(2, on_postgres=True) as running, asyncio.TaskGroup() as tasks:
        hanging, stops = running.model.hanging, []

        async def hang(session: str) -> tuple[asyncio.Task[None], Worker, Worker]:
            """The request, the worker that runs its turn, and the other."""
            request = tasks.create_task(_hang(running.workers[0], session))
            key = await hanging.get()
            return request, *sorted(running.workers, key=lambda each: each.key != key)

        for number in range(20):
            request, _, other = await hang(f"stop{number}")
            await asyncio.sleep(number / 200)
            stops.append(await seconds(partial(asyncio.gather, other.ask(f"stop{number}", "/stop"), request)))
        print(f"/stop across workers: {statistics.median(stops) * 1000:.0f} ms, and {max(stops) * 1000:.0f} ms at most")
        await asyncio.sleep(5)  # No worker is given up while the database has only just started.
        _, runner, other = await hang("killed")
        await runner.kill()
        after_kill = await seconds(hanging.get)
        await other.ask("killed", "/stop")
        await runner.start()
        _, runner, other = await hang("frozen")
        async with runner.frozen():
            after_freeze = await seconds(hanging.get)
        await other.ask("frozen", "/stop")
    print(f"Takeover: {after_freeze:.1f} s after SIGSTOP, and {after_kill:.1f} s after kill -9")
    return max(after_freeze, after_kill), max(stops)


async def throughput(size: int, channel: str, chats: int = 100, turns: int = 10) -> None:
    async with fleet(size, on_postgres=True) as running:

        async def talk(chat: int, count: int) -> None:
            for _ in range(count):
                if channel == "http":
                    assert await running.workers[chat % size].ask(str(chat), _GREETING) == 200
                    continue
                replies = len(running.telegram.texts(chat + 1))
                running.telegram.say(_GREETING, user=chat + 1)
                while len(running.telegram.texts(chat + 1)) == replies:
                    await asyncio.sleep(0.2)

        def work() -> tuple[float, ...]:
            with psycopg.connect(read_config(running.workers[0].config).database_url) as connection:
                return *connection.execute(_WORK).fetchone(), running.postgres.cpu_seconds * 1000

        await asyncio.gather(*(talk(chat, 1) for chat in range(chats)))
        await asyncio.sleep(1.5)  # For indexing, and for the server to publish its counts.
        before = work()
        took = await seconds(lambda: asyncio.gather(*(talk(chat, turns) for chat in range(chats))))
        await asyncio.sleep(1.5)
        commits, rows, logged, cpu = ((new - old) / (chats * turns) for old, new in zip(before, work(), strict=True))
        print(
            f"{size} on {channel}: {chats * turns / took:.0f} turns a second. A turn takes {commits:.1f} commits, "
            f"{rows:.0f} written rows, {logged / 1000:.1f} kB of log and {cpu:.1f} ms of the database's CPU"
        )


async def falling_due(*, on_postgres: bool, count: int = 10_000) -> float:
    def add_sessions(tx: Tx, numbers: range) -> None:
        for number in numbers:
            session = sessions.create(tx, Address("idle", str(number)), time.time())
            transcript.fill(tx, session.id, [Message("user", _GREETING), Message("assistant", "Well.")])
        tx.execute("UPDATE messages SET noted = 1 WHERE noted = 0")

    async with fleet(1, on_postgres=on_postgres, session_ttl_minutes=60) as running:
        (worker,), numbers = running.workers, itertools.count()
        config = read_config(worker.config)

        async def turn_time() -> float:
            return (await medians([lambda: worker.ask(f"live{next(numbers) // 10}", "Hello")], rounds=200))[0]

        async with open_store(config.data_dir, config.database_url) as db:
            for start in range(0, count, 500):
                await db.write(add_sessions, range(start, start + 500))
            calm = await turn_time()
            await db.write(lambda tx: tx.execute("UPDATE sessions SET idle_since = 1 WHERE channel = 'idle'"))
        busy = await turn_time()
        print(
            f"{count:,} sessions due on {'PostgreSQL' if on_postgres else 'SQLite'}: a turn takes {busy * 1000:.1f} ms "
            f"against {calm * 1000:.1f} ms ({busy / calm:.2f}), while {running.model.summaries} are compacted"
        )
    return busy / calm


async def soak(minutes: int = 15, turns_a_second: int = 5) -> float:
    """Sessions come and go, through both channels, and are compacted when idle."""
    async with fleet(2, on_postgres=True, failure_share=0.03, session_ttl_minutes=0.5) as running:
        sizes, started, requests = [], time.monotonic(), set()
        for number in range(minutes * 60 * turns_a_second):
            await asyncio.sleep(started + number / turns_a_second - time.monotonic())
            chat, text = number // 100 * 10 + number % 10 + 1, f"m{number}x"
            if chat % 4:
                requests.add(request := asyncio.create_task(running.workers[number // 10 % 2].ask(str(chat), text)))
                request.add_done_callback(requests.discard)
            else:
                running.telegram.say(text, user=chat)
            if (number + 1) % (60 * turns_a_second) == 0:
                sizes.append(sum(each.megabytes for each in running.workers))
        await asyncio.gather(*requests)
    print(f"Soak: {sizes[0]:.0f} MB after 1 min, {sizes[-1]:.0f} MB after {minutes}: {sizes[-1] / sizes[0] - 1:+.1%}")
    return sizes[-1] / sizes[0] - 1
