"""Several real `serve` processes on one real PostgreSQL."""

import asyncio
import re
import signal
from contextlib import closing
from functools import partial

import anyio
import psycopg
import pytest

from agentloop import Context, Notice, Outcome, TextDelta, TextReset, ToolFinished, ToolStarted
from agentloop.errors import NotRunningError, StorageError
from agentloop.storage.postgres import begin_writing
from agentloop.storage.postgres_connection import connect
from agentloop.store import open_store
from agentloop.testing import Hold, ScriptedModel, call
from tests.consoles import Console
from tests.platforms import Telegram
from tests.postgres import Postgres
from tests.support import NO_LIMITS, Dictation, Recorder, echo, results, said, serving, transcript, until

pytestmark = pytest.mark.slow


@pytest.fixture
def database_url(postgres):
    yield (url := postgres.new_database())
    postgres.drop_database(url)


@pytest.fixture
def workers(cli):
    def start(server, **settings):
        clis = [cli, cli.beside("second")]
        for each in clis:
            each.configure(server, limits=NO_LIMITS, **settings)
        return asyncio.gather(*(each.serve() for each in clis))

    return start


@pytest.fixture
def pair(make, stack, database_url):
    """Two workers in this process that hand out requests, as `serve` does."""

    def listeners():
        with psycopg.connect(database_url) as connection:
            sql = "SELECT COUNT(*) FROM pg_stat_activity WHERE datname = current_database() AND query LIKE 'LISTEN%'"
            return connection.execute(sql).fetchone()[0]

    async def start(models, **settings):
        agents = [make(model, **settings) for model in models]
        for agent in agents:
            agent.hosting.embedded = False
            await stack.enter_async_context(agent)
        await until(lambda: listeners() == 4)
        return agents

    return start


@pytest.fixture
def no_ticks(monkeypatch):
    """A tick would make up for a signal that never came."""
    monkeypatch.setattr("agentloop.dispatch.agent_loop._TICK_SECONDS", 3600)


async def taken_by_the_other(agent, own, other, **options):
    """A request at `agent` whose turn is waiting in the model `other`."""
    for number in range(100):
        exchange = await agent.bus.request(said("Hello", chat=f"chat{number}", **options))
        await until(lambda: own.waiting or other.waiting)
        if other.waiting:
            return exchange
        own.pieces.put_nowait("Here.")
        own.pieces.put_nowait(None)
        await exchange.reply()
    pytest.fail("The other worker took nothing")


async def test_a_turns_events_and_its_reply_reach_a_caller_at_another_worker(pair, no_ticks):
    long = '猫"\\' * 9000

    async def report(ctx: Context) -> str:
        """Report."""
        await ctx.send(long)
        return "Sent."

    def step(request):
        return "All done." if results(request) else call("report")

    models = [ScriptedModel(default=step) for _ in range(2)]
    agent, _ = await pair(models, tools=[report])
    for number in range(100):
        started, notice, finished, *text, reply = [each async for each in agent.stream("Go", session=f"s{number}")]
        assert (started, notice, finished) == (ToolStarted("report", "{}"), Notice(long), ToolFinished("report", False))
        assert "".join(each.text for each in text) == reply.text == "All done." and reply.notices == (long,)
        assert reply.usage.input_tokens and await agent.bus.collect(f"app:s{number}") == []
        if all(model.requests for model in models):
            return
    pytest.fail("One worker took everything")


async def test_text_streams_across_workers_and_a_stop_reaches_the_other(pair, no_ticks):
    own, other = Dictation(), Dictation()
    agent, _ = await pair([own, other])
    first = await taken_by_the_other(agent, own, other)
    chat = first.receipt.address.chat_id
    second = await agent.bus.request(said("Again", chat=chat))
    for exchange in (first, second):
        await until(lambda: own.waiting or other.waiting)
        await (model := own if own.waiting else other).write("So far")
        assert await anext(exchange) == TextDelta("So far")
        model.waiting = False
        await agent.bus.publish_inbound(said("/stop", chat=chat))
        assert (await exchange.reply()).outcome == Outcome.STOPPED


async def test_a_stream_starts_afresh_when_its_turn_is_taken_over(pair):
    own, other = Dictation(), Dictation()
    agent, leaving = await pair([own, other])
    exchange = await taken_by_the_other(agent, own, other)
    await other.write("Void")
    assert await anext(exchange) == TextDelta("Void")
    await leaving.__aexit__()
    await own.write("Kept")
    own.pieces.put_nowait(None)
    assert [each async for each in exchange][:-1] == [TextReset(), TextDelta("Kept")]


async def test_the_reply_to_a_caller_that_left_another_worker_waits_in_the_outbox(pair):
    own, other = Dictation(), Dictation()
    agent, _ = await pair([own, other])
    with await taken_by_the_other(agent, own, other) as exchange:
        await other.write("Late.")
    other.pieces.put_nowait(None)
    assert [each.content for each in await until(lambda: agent.bus.collect(exchange.receipt.address.key))] == ["Late."]


async def test_a_worker_that_drains_waits_for_its_callers_turn_elsewhere(pair):
    own, other = Dictation(), Dictation()
    agent, _ = await pair([own, other])
    async with serving(agent, Recorder()):
        exchange = await taken_by_the_other(agent, own, other)
        agent.shutdown(20)
        await until(lambda: not agent.bus.accepting)
        await other.write("Whole.")
        other.pieces.put_nowait(None)
        assert (await exchange.reply()).text == "Whole."


async def test_replies_that_a_worker_held_go_to_another_once_its_channel_has_ended(pair, database_url):
    agent, other = await pair([ScriptedModel(), ScriptedModel()])
    with psycopg.connect(database_url, autocommit=True) as connection:
        async with serving(agent, Recorder()):
            await agent.tick()
            connection.execute(
                """INSERT INTO outbox (session, channel, chat_id, content, created_at, retry_at, send_key, worker)
                   VALUES ('test:1', 'test', '1', 'Held.', 4e9, 4e9, 'key', %s)""",
                [agent._engine.worker.id],
            )
        connection.execute("UPDATE outbox SET retry_at = 0")
    async with serving(other, Recorder()) as channel:
        await until(lambda: channel.texts == ["Held."])


async def test_the_console_shows_a_reply_that_another_worker_is_writing(pair, stack):
    own, other = Dictation(), Dictation()
    agent, _ = await pair([own, other], agent={"max_concurrent_turns": 1})
    console = await Console.on(agent, stack)
    await taken_by_the_other(agent, other, own)  # That leaves no place here.
    await console.post("chat", text="Hello")
    await other.write("From afar")

    async def draft():
        return [each["value"] for each in (await console.get("chat"))["draft"] if each["kind"] == "text"]

    assert await until(draft) == ["From afar"]


async def test_a_full_worker_leaves_messages_to_the_others(pair):
    held = Hold()
    models = [ScriptedModel(default=lambda request: held if "Slow" in request.text else "Quick.") for _ in range(2)]
    agent, _ = await pair(models, agent={"max_concurrent_turns": 1})
    await agent.bus.publish_inbound(said("Slow"))
    await held.reached.wait()
    with anyio.fail_after(8):  # Before a sweep could move one.
        for number in range(8):
            assert (await agent.ask("Hello", session=str(number))).text == "Quick."


async def test_two_messages_of_one_chat_take_one_place(make, start):
    sender = make(ScriptedModel())
    sender.hosting.only_session = "test:elsewhere"
    async with sender:
        for text, chat in (("Slow", "a"), ("Slow", "a"), ("Hello", "b")):
            await sender.bus.publish_inbound(said(text, sender=chat, chat=chat))
    model = ScriptedModel(default=lambda request: Hold() if "Slow" in request.text else "Quick.")
    agent = await start(model, agent={"max_concurrent_turns": 2})
    await until(lambda: agent.bus.collect("test:b"))
    await agent.bus.publish_inbound(said("Hello", sender="c", chat="c"))
    assert [each.content for each in await until(lambda: agent.bus.collect("test:c"), 5)] == ["Quick."]


async def test_turns_that_wait_for_a_place_or_an_owner_keep_no_chat_waiting(pair):
    def step(request):
        if "You are a subagent" in request.text:
            return Hold()
        if results(request) or "Hello" in request.text:
            return "OK."
        return [call("spawn", task="Dig")] * 8 if "Spawn" in request.text else call("web_fetch", url="http://127.0.0.1")

    settings = {"agent": {"max_concurrent_turns": 1}, "policy": {"owner": {"web_fetch": "ask"}}}
    agent, _ = await pair([ScriptedModel(default=step) for _ in range(2)], **settings)
    for number in range(4):
        await agent.ask("Spawn", session=f"spawning{number}")
        exchange = await agent.bus.request(said("Fetch", chat=f"asking{number}", role="owner"))
        while not isinstance(await anext(exchange), Notice):
            pass
    assert (await agent.ask("Hello")).text == "OK."


@pytest.mark.parametrize("history", [None, []], ids=["session", "stateless"])
async def test_a_caller_whose_worker_was_given_up_gets_the_whole_reply_once(pair, no_ticks, database_url, history):
    own, other = Dictation(), Dictation()
    agent, runner = await pair([own, other])
    exchange = await taken_by_the_other(agent, own, other, history=history)
    with psycopg.connect(database_url) as connection:
        connection.execute("DELETE FROM workers WHERE id IN (SELECT caller FROM inbox)")
    await other.write("Whole.")
    other.pieces.put_nowait(None)
    reply = await exchange.reply()
    await agent.settle()
    assert reply.text == "Whole." and reply.usage.input_tokens
    assert await runner.bus.collect(exchange.receipt.address.key) == []


async def test_a_request_that_is_cancelled_as_it_is_stored_is_answered_in_the_outbox(pair):
    agent, _ = await pair(models := [ScriptedModel(default="Late.") for _ in range(2)])
    for number in range(100):
        request = asyncio.create_task(agent.bus.request(said("Hello", chat=str(number))))
        await asyncio.sleep(0)
        request.cancel()
        assert [each.content for each in await until(partial(agent.bus.collect, f"test:{number}"))] == ["Late."]
        if all(model.requests for model in models):
            return
    pytest.fail("One worker took everything")


async def test_a_worker_that_has_lost_a_turn_streams_no_more_of_it(pair, no_ticks, database_url):
    own, other = Dictation(), Dictation()
    agent, _ = await pair([own, other])
    exchange = await taken_by_the_other(agent, other, own)
    with psycopg.connect(database_url) as connection:
        connection.execute("UPDATE inbox SET worker = (SELECT id FROM workers WHERE id <> inbox.worker)")
    await own.write("STALE")
    await agent.settle(turns=False)
    await agent.__aexit__()
    with pytest.raises(NotRunningError):
        await anext(exchange)


async def test_a_programs_subagents_stay_with_its_tools(start, pair):
    await pair(others := [ScriptedModel(default="Elsewhere.") for _ in range(2)])
    agent = await start(model := ScriptedModel([call("spawn", task="Dig")] * 8, default="Here."), policy={})
    await agent.ask("Go")
    await until(lambda: len(model.requests) == 18)
    assert not any(each.requests for each in others)


async def test_workers_migrate_once_keep_a_session_in_order_and_pass_on_stops_and_approvals(
    cli, workers, model_server, database_url
):
    server = await model_server(default=echo)
    (_, one), (_, other) = await workers(server, http={"role": "owner"})
    with psycopg.connect(database_url) as connection:
        assert connection.execute("SELECT COUNT(*) FROM agentloop_format").fetchone() == (1,)
    answers = await asyncio.gather(*((one, other)[number % 2].streamed(f"m{number}") for number in range(8)))
    assert answers == [f"re: m{number}" for number in range(8)]
    stored = [each["content"] for each in await cli.stored("http:s")]
    assert stored[1::2] == [f"re: {each}" for each in stored[::2]] and len(stored) == 16

    server.model.steps.append(held := Hold())
    hung = asyncio.create_task(one.ask("Hang"))
    await held.reached.wait()
    assert (await other.ask("/stop")).startswith("Stopped") and await hung == "Stopped."

    server.model.steps.extend([call("shell", command="echo ran"), lambda request: request.messages[-1].content])
    asking = asyncio.create_task(one.ask("Run it"))

    async def approve():
        return (await other.ask("/approve 1")).startswith("Approved")

    await until(approve)
    assert (await asking).strip().endswith("ran")


async def test_a_frozen_worker_is_replaced_and_can_write_nothing_when_it_wakes(cli, model_server):
    server = await model_server(held := Hold("STALE"), "Fresh.", default=echo)
    for each in (cli, second := cli.beside("second")):
        each.configure(server)
    frozen, one = await cli.serve()
    waiting = asyncio.create_task(one.ask("Hello"))
    await held.reached.wait()
    _, other = await second.serve()
    frozen.send_signal(signal.SIGSTOP)
    held.release()
    assert await other.ask("Next") == "re: Next"
    frozen.send_signal(signal.SIGCONT)
    assert await waiting == "Fresh." and await one.ask("Back") == "re: Back"
    assert [each["content"] for each in await cli.stored("http:s")][1::2] == ["Fresh.", "re: Next", "re: Back"]


async def test_one_worker_polls_telegram_and_another_takes_over(cli, model_server):
    platform, server = Telegram(), await model_server(default=echo)
    async with platform.server:
        processes = []
        for each in (cli, cli.beside("second")):
            each.configure(server, channels={"http": {"port": each.port}, "telegram": platform.settings(owners=[1])})
            processes.append((await each.serve())[0])
            await until(lambda: platform.is_connected)
        await until(lambda: sum(each.method == "setMyCommands" for each in platform.server.calls) == 2)
        server.model.steps.append(held := Hold())
        await platform.say("One")
        await held.reached.wait()
        processes[0].kill()
        held.then = echo
        held.release()
        await until(lambda: platform.texts() == ["re: One"])
        await platform.say("Two")
        await until(lambda: platform.texts() == ["re: One", "re: Two"])
        processes[1].terminate()
        logs = [(await each.communicate())[1] for each in processes]
    assert not re.search(rb"\b409\b", logs[0] + logs[1]) and platform.server.violations == []


async def test_messages_are_handed_out_and_none_is_left_as_a_job_ends(start):
    models = [ScriptedModel(default=echo) for _ in range(2)]
    agents = [await start(model) for model in models]

    async def converse(chat):
        for number in range(8):
            await agents[0].bus.publish_inbound(said(f"m{number}", chat=chat))
            # The next is sent the moment that this one is answered, and well before any sweep.
            await until(lambda: agents[0].bus.collect(f"test:{chat}"), 5)

    await asyncio.gather(*map(converse, "abcdef"))
    assert all(model.requests for model in models) and sum(len(model.requests) for model in models) == 48


async def test_a_schedule_and_an_idle_compaction_fire_once(start, clock):
    model, helper = (
        ScriptedModel(call("schedule", prompt="RING", in_minutes=5), default="OK."),
        ScriptedModel(default="S"),
    )
    agents = [await start(model, helper_model=helper, policy={}, session_ttl_minutes=1) for _ in range(3)]
    await agents[0].ask("Remind me")
    for minutes in (2, 4):
        clock.advance(minutes=minutes)
        await asyncio.gather(*(each.settle() for each in agents))
    assert len(helper.requests) == 1 == sum("RING" in text for _, text in await transcript(agents[0], "app:default"))


async def test_a_stream_outlasts_a_crash_of_the_database(postgres, make):
    with Postgres() as own:
        agent = make(model := Dictation(), database_url=own.new_database())
        agent.hosting.embedded = False
        async with agent:
            exchange = await agent.bus.request(said("Hello"))
            await until(lambda: model.waiting)
            await asyncio.to_thread(own.crash)
            await model.write("Meanwhile")
            await asyncio.to_thread(own.start)
            assert await anext(exchange) == TextDelta("Meanwhile")


async def test_a_turn_outlasts_a_crash_of_the_database(postgres, start):
    with Postgres() as own:
        agent = await start(ScriptedModel(held := Hold("Done."), "OK."), database_url=own.new_database())
        await agent.bus.publish_inbound(said("Hello"))
        await held.reached.wait()
        await asyncio.to_thread(own.crash)
        held.release()
        with pytest.raises(StorageError, match=r"PostgreSQL|database"):
            await agent.ask("Refused")
        await asyncio.to_thread(own.start)
        await agent.settle()
        assert await transcript(agent, "test:room") == [("user", "Hello"), ("assistant", "Done.")]
        await agent.__aexit__()


@pytest.mark.parametrize("is_scoped", [False, True])
@pytest.mark.parametrize("commits_first", [False, True])
async def test_a_write_whose_connection_is_lost_at_its_commit_happens_once(
    tmp_path, database_url, commits_first, is_scoped
):
    runs = []

    def work(tx):
        tx.execute("INSERT INTO workers (id) VALUES (?)", f"run {len(runs)}")
        runs.append(tx.value("SELECT pg_backend_pid()"))
        if len(runs) == 1:
            if commits_first:
                tx.execute("COMMIT")
                tx.execute("BEGIN")
            with psycopg.connect(database_url) as other:
                other.execute("SELECT pg_terminate_backend(%s, 5000)", runs)

    async with open_store(tmp_path, database_url) as db:
        await (db.write_in(["chat"], work) if is_scoped else db.write(work))
        assert await db.read(lambda tx: tx.value("SELECT COUNT(*) FROM workers")) == 1
    assert len(runs) == (1 if commits_first else 2)


async def test_a_writer_that_froze_within_a_statement_loses_the_lock(tmp_path, database_url):
    async with open_store(tmp_path, database_url) as db:
        with closing(connect(database_url)) as frozen:
            begin_writing(frozen)
            frozen.pgconn.send_query(b"COPY workers (id) FROM STDIN")
            assert await db.write(lambda tx: tx.execute("INSERT INTO workers (id) VALUES ('next')")) == 1


async def test_a_store_moves_over_whole_and_goes_on(cli, make, model_server, database_url):
    model = ScriptedModel(call("remember", text="Likes 猫"), "OK.", default="A summary.")
    async with make(model, database_url=None, policy={}) as agent:
        for text in ("The tram was late", "/compact", "Undone", "/undo"):
            await agent.ask(text, session="cli:default", person="user")
        await agent.settle()
        before = await agent.memory.export("cli:user")
        cli.configure(await model_server(default=echo))
        assert "Stop it first" in (await cli("move", code=1)).err
    assert "verified" in (await cli("move")).out
    assert "in use already" in (await cli("move", code=1)).err
    async with make(model, policy={}) as agent:
        assert await agent.memory.export("cli:user") == before
        assert (await agent.memory.search("trams", session="cli:default"))[0].text == "The tram was late"
        await agent.ask("Next", session="cli:default", person="user")
        assert (await agent.sessions.read("cli:default")).messages[-2].id == 7
        assert (await agent.memory.erase("cli:user")).counts["facts"] == 1
    for change in ("UPDATE erasures SET reason = 'x'", "DELETE FROM erasures", "TRUNCATE erasures"):
        with psycopg.connect(database_url) as connection, pytest.raises(psycopg.Error, match="never change"):
            connection.execute(change)


async def test_a_database_that_cannot_be_used_is_named_without_its_password(cli, database_url, model_server):
    cli.configure(await model_server(), database_url=database_url.replace("test@", "test:HUSH@") + "x")
    problem = (await cli("sessions", "list", code=1)).err
    assert "does not exist" in problem and "HUSH" not in problem
    with psycopg.connect(database_url) as connection:
        connection.execute("CREATE TABLE agentloop_format AS SELECT 999 AS version")
    cli.configure(None)
    assert "newer version" in (await cli("sessions", "list", code=1)).err


async def test_a_turn_goes_to_the_worker_with_its_profile_and_any_worker_approves_or_takes_over(make, stack):
    async def refund() -> str:
        return "Refunded."

    settings = {"tools": [refund], "policy": {"member": {"refund": "ask"}}, "agent": {"approval_unattended": "wait"}}
    stranger, seller = ScriptedModel(), ScriptedModel(call("refund"), lambda request: results(request)[-1])
    other = make(stranger, profiles={"ops": {}}, **settings)
    sales = make(seller, profiles={"sales": {}}, routes={"test:*": "sales"}, **settings)
    for agent in (other, sales):
        agent.hosting.embedded = False
        await stack.enter_async_context(agent)
    asking = asyncio.create_task(sales.ask("Refund me", session="test:room"))
    (request,) = await until(other.approvals.pending)
    await other.sessions.say("test:room", "I am checking.")
    await other.approvals.approve(request.id)
    assert (await asking).text == "Refunded."
    await other.sessions.pause("test:room")
    assert (await sales.ask("Thanks", session="test:room")).outcome == Outcome.PAUSED

    async def is_stored():
        """A paused chat's caller is answered at once, even if its message has to queue."""
        return not (await sales.status("test:room")).unanswered

    await until(is_stored)
    assert [text for _, text in await transcript(other, "test:room")][-3:] == ["Refunded.", "I am checking.", "Thanks"]
    assert stranger.requests == []


async def test_a_worker_that_is_stopped_in_the_middle_of_a_query_warns_of_nothing(cli, model_server, database_url):
    cli.configure(await model_server())
    await cli("sessions", "list")
    with psycopg.connect(database_url, autocommit=True) as db:
        db.execute("""CREATE FUNCTION hang() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(30); END $$;
                      CREATE TRIGGER hang BEFORE DELETE ON pgqueuer_log EXECUTE FUNCTION hang()""")
        process, _ = await cli.serve()
        hung = "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'PgSleep' AND datname = current_database()"
        await until(lambda: db.execute(hung).rowcount)
        process.terminate()
        _, log = await process.communicate()
    assert process.returncode == 0 and b"cancellation" not in log
