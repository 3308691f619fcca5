"""On PostgreSQL, chats commit side by side and in few round trips."""

import asyncio
import threading
from contextlib import asynccontextmanager

import psycopg
import pytest

from agentloop import Outcome
from agentloop.errors import RateLimitError
from agentloop.store import open_store
from agentloop.testing import Hold, ScriptedModel
from benchmarks.fleet.link import SlowLink
from tests.support import Recorder, echo, said, serving, transcript, until


@pytest.fixture
def database_url(postgres):
    yield (url := postgres.new_database())
    postgres.drop_database(url)


@pytest.fixture
async def db(tmp_path, database_url, stack):
    return await stack.enter_async_context(open_store(tmp_path, database_url))


@asynccontextmanager
async def stuck_in(db, chat):
    entered, released = threading.Event(), threading.Event()

    def work(tx):
        while tx.value("SELECT 1") and not released.wait(0.05):
            entered.set()

    writing = asyncio.create_task(db.write_in([chat], work))
    try:
        await until(entered.is_set)
        yield
    finally:
        released.set()
        await writing


def mark(tx, name):
    tx.defer("INSERT INTO imported (mark) VALUES (?)", name)


def marks(tx):
    return [row["mark"] for row in tx.rows("SELECT mark FROM imported ORDER BY 1")]


async def test_a_transaction_that_is_stuck_in_one_chat_delays_no_other(db, start, stack):
    agent = await start(model := ScriptedModel(default=echo))
    await stack.enter_async_context(serving(agent, Recorder()))
    async with stuck_in(db, "app:stuck"):
        # More than the pool has connections, and an exclusive write that would block all who queue behind it.
        behind = [asyncio.create_task(agent.ask(f"m{n}", session="stuck")) for n in range(8)]
        behind.append(asyncio.create_task(db.write(mark, "exclusive")))
        assert (await agent.ask("Hello", session="other")).text == "re: Hello"
        await agent.bus.publish_inbound(said("Trams"))
        await until(lambda: db.read(lambda tx: tx.value("SELECT COUNT(*) = 4 FROM search_documents")))
        await until(lambda: db.read(lambda tx: tx.value("SELECT COUNT(*) = 0 FROM outbox")))
        model.steps.append(held := Hold())
        hung = asyncio.create_task(agent.ask("Hang", session="other"))
        await held.reached.wait()
        await agent.ask("/stop", session="other")
        assert (await hung).outcome == Outcome.STOPPED
        assert not any(each.done() for each in behind)
    await asyncio.gather(*behind)
    assert [text for _, text in await transcript(agent, "app:stuck")][::2] == [f"m{n}" for n in range(8)]


async def test_a_write_whose_trigger_may_reach_other_chats_runs_again_exclusively(db):
    db.triggers.add(str, mark)
    db.triggers.add(int, lambda tx, number: mark(tx, str(number)), is_local=True)
    runs = []

    def work(tx, change):
        runs.append(change)
        mark(tx, f"before {change}")
        assert marks(tx)
        tx.fire(change)

    async with stuck_in(db, "other"):
        reaching = asyncio.create_task(db.write_in(["a"], work, "far"))
        await until(lambda: runs)
        await db.write_in(["b"], work, 1)
        assert await db.read(marks) == ["1", "before 1"]
    await reaching
    assert await db.read(marks) == ["1", "before 1", "before far", "far"] and runs == ["far", 1, "far"]


async def test_writes_that_deadlock_both_commit(db):
    await db.write(lambda tx: tx.execute("INSERT INTO rates VALUES ('a', 0, 0), ('b', 0, 0)"))
    holds = {name: threading.Event() for name in "ab"}

    def work(tx, first, second):
        tx.execute("UPDATE rates SET messages = messages + 1 WHERE person = ?", first)
        holds[first].set()
        holds[second].wait()
        tx.defer_to_commit("UPDATE rates SET messages = messages + 1 WHERE person = ?", second)

    await asyncio.gather(db.write_in(["a"], work, "a", "b"), db.write_in(["b"], work, "b", "a"))
    assert [row["messages"] for row in await db.read(lambda tx: tx.rows("SELECT * FROM rates"))] == [2, 2]


async def test_what_was_prefetched_is_read_again_after_a_change_and_a_wrong_guess_is_made_good(db):
    def work(tx):
        seen = []
        for change in ("INSERT INTO imported VALUES ('a')", "UPDATE imported SET mark = 'b'", "DELETE FROM imported"):
            tx.prefetch(marks)
            tx.defer(change)
            seen.append(marks(tx))
        mark(tx, "abc")
        return seen

    assert await db.write_in(["a"], work) == [["a"], ["b"], []]
    assert await db.peek(lambda tx: [tx.value("SELECT LENGTH(?)", each) for each in marks(tx)]) == [3]


async def test_a_members_rate_holds_across_chats_and_workers(start):
    agents = [await start(ScriptedModel(default="OK."), limits={"messages_per_minute": 5}) for _ in range(2)]
    sent = [agents[n % 2].bus.publish_inbound(said("Hello", chat=str(n))) for n in range(16)]
    assert sum(isinstance(each, RateLimitError) for each in await asyncio.gather(*sent, return_exceptions=True)) == 11


async def test_a_store_that_gets_only_one_connection_works_on_that(tmp_path, database_url):
    name = database_url.rpartition("/")[2]
    with psycopg.connect(database_url, autocommit=True) as connection:
        connection.execute(f"CREATE ROLE {name} LOGIN; ALTER DATABASE {name} OWNER TO {name}")
        connection.execute(f"GRANT ALL ON SCHEMA public TO {name}")
        async with open_store(tmp_path, database_url.replace("test@", f"{name}@")) as db:
            await db.write(mark, "a")
            connection.execute(f"ALTER ROLE {name} CONNECTION LIMIT 1")
            await db.write_in(["b"], mark, "b")
            assert await db.read(marks) == ["a", "b"]


async def test_a_programs_turn_and_an_idle_round_of_polls_make_few_round_trips(start, stack, database_url, monkeypatch):
    monkeypatch.setattr("agentloop.dispatch.agent_loop._TICK_SECONDS", 3600)
    link = stack.enter_context(SlowLink(database_url))
    agent = await start(ScriptedModel(default="word " * 200), database_url=link.url)

    async def fewest(action):
        """The job queue and the connection that shows presence speak now and then."""
        counts = []
        for _ in range(4):
            before = link.round_trips
            await action()
            counts.append(link.round_trips - before)
            await agent.settle()
        return min(counts)

    async def idle_tick():
        async with agent._engine.db.polling(agent._engine.clock.now()):
            await agent.tick()

    assert await fewest(lambda: agent.ask("Hello")) <= 11
    assert await fewest(idle_tick) == 1


async def test_job_tables_that_pgqueuer_finds_outdated_are_upgraded(db, start):
    await db.write(lambda tx: tx.execute("ALTER TABLE pgqueuer_log DROP COLUMN traceback"))
    agent = await start(ScriptedModel(default=echo))
    await agent.bus.publish_inbound(said("Hello"))
    assert [each.content for each in await until(lambda: agent.bus.collect("test:room"))] == ["re: Hello"]
