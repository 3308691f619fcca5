"""What a release stored opens, whole, in every later one.

With `--store postgres`, each PostgreSQL dump is restored, and each SQLite store is moved over.
"""

import gzip
import re
import sqlite3
from contextlib import closing
from dataclasses import astuple

import aiohttp
import psycopg
import pytest

from agentloop import Extension, InboundMessage, OutboundMessage
from agentloop.extensions.memory.search import lists
from agentloop.storage.schema import FORMAT_VERSION
from agentloop.store import open_store
from agentloop.testing import ScriptedModel
from tests import test_promises
from tests.consoles import Console
from tests.data.stores.write import deploy, import_a_chat, page
from tests.platforms import PNG, Telegram
from tests.support import ROOT, results, serving, transcript, until

pytestmark = pytest.mark.blank_database

FILES, DUMPS = (sorted((ROOT / "tests/data/stores").glob(f"*.{kind}.gz")) for kind in ("db", "sql"))
NEVER_WRITTEN = {"pgqueuer_schedules", "pgqueuer_statistics"}
"""PgQueuer makes these for features of its own that agentloop does not use."""
OPTIONS = {"tools": [page, deploy], "policy": {"owner": {"deploy": "ask"}}, "experience": {"enabled": True}}


class Silent(test_promises.Silent):
    name = "telegram"


def pytest_generate_tests(metafunc):
    if "source" in metafunc.fixturenames:
        on_postgres = metafunc.config.getoption("store") == "postgres"
        metafunc.parametrize("source", FILES + DUMPS * on_postgres, ids=lambda path: path.name)


def count_rows(db, tables):
    return {name: db.execute(f"SELECT COUNT(*) FROM {name}").fetchone()[0] for name in tables}


def sizes_as_written(source):
    """The rows in each table of the store's own schema."""
    content = gzip.decompress(source.read_bytes())
    if source in DUMPS:
        tables = re.findall(r"(?m)^CREATE (?:UNLOGGED )?TABLE public\.(\w+)", script := content.decode())
        return {name: script.count(f"\nINSERT INTO public.{name} ") for name in tables}
    with closing(sqlite3.connect(":memory:")) as db:
        db.deserialize(content)
        tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'")
        return count_rows(db, [name for (name,) in tables.fetchall()])


@pytest.fixture
async def store(source, cli, database_url):
    cli.data.mkdir()
    cli.configure(None)
    content = gzip.decompress(source.read_bytes())
    if source in DUMPS:
        with psycopg.connect(database_url) as db:
            db.execute(content)
    else:
        (cli.data / "agentloop.db").write_bytes(content)
        if database_url:
            await cli("move")


@pytest.fixture
def model():
    return ScriptedModel(default="Now.", context_window=12_000)


@pytest.fixture
def reopen(store, make, model):
    return lambda **settings: make(model, helper_model="off", **OPTIONS, **settings)


def test_the_present_format_has_a_store():
    assert {f"{FORMAT_VERSION}.db.gz", f"{FORMAT_VERSION}.sql.gz"} <= {each.name for each in FILES + DUMPS}


@pytest.mark.parametrize("path", FILES + DUMPS, ids=lambda path: path.name)
def test_it_has_rows_in_every_table(path):
    sizes = sizes_as_written(path)
    assert len(sizes) >= 41 and {name for name, rows in sizes.items() if not rows} <= NEVER_WRITTEN


async def test_opening_it_loses_no_row(source, store, cli, database_url):
    before = sizes_as_written(source)
    before.pop("search_postings", None)  # They are packed into lists, which the next test checks.
    if database_url and source in FILES:  # The move lets go of the process that died.
        del before["workers"], before["duties"]
    if source in DUMPS:  # These hold a row for each format, and for each process of the last week.
        del before["agentloop_format"], before["agentloop_commits"]
    assert "app:ann" in (await cli("sessions", "list")).out
    with closing(psycopg.connect(database_url) if database_url else sqlite3.connect(cli.data / "agentloop.db")) as db:
        assert count_rows(db, before) == before


async def test_each_posting_of_an_old_index_is_in_its_lists(source, store, cli, database_url):
    if "search_postings" not in sizes_as_written(source):
        pytest.skip("this format has lists already")
    with closing(psycopg.connect(database_url) if source in DUMPS else sqlite3.connect(":memory:")) as old:
        if source in FILES:
            old.deserialize(gzip.decompress(source.read_bytes()))
        before = old.execute("SELECT * FROM search_postings").fetchall()
    async with open_store(cli.data, database_url) as db:
        packed = await db.read(lists.read, None, 0, 2**63 - 1)
    after = [(each.space, each.term, key, *astuple(use)) for each in packed for key, use in each.newest_first()]
    assert sorted(after) == sorted(before)


async def test_what_was_imported_is_not_imported_again(store, cli):
    assert re.search(r"IMPORTED BEFORE\nsessions +0 +1\n", (await import_a_chat(cli)).out)


async def test_work_in_flight_is_finished_once(reopen, model):
    async with reopen() as agent:
        assert [each.content for each in await agent.bus.collect("app:away")] == ["Undelivered."]
        assert [each.content for each in await until(lambda: agent.bus.collect("app:busy"))] == ["Now."]
        assert ("tool", "Deployed.") not in await transcript(agent, "app:boss")
        assert (await agent.ask("/approve 1", session="boss", role="owner")).text.startswith("Approved")
        assert [each.content for each in await until(lambda: agent.bus.collect("app:boss"))] == ["Now."]
        await agent.settle()
    async with reopen() as agent:
        await agent.settle()
        assert [await agent.bus.collect(key) for key in ("app:away", "app:busy", "app:boss")] == [[], [], []]
        for key, asked, result in ("app:boss", "Deploy now", "Deployed."), ("app:busy", "Unfinished", await page(7)):
            turn = [("user", asked), ("assistant", ""), ("tool", result), ("assistant", "Now.")]
            assert await transcript(agent, key) == turn
            assert [results(each) for each in model.requests if asked in each.text] == [[result]]


async def test_a_program_can_answer_a_request_that_an_earlier_format_stored(reopen):
    async with reopen() as agent:
        (request,) = await agent.approvals.pending()
        assert (request.session, request.tool, request.arguments) == ("app:boss", "deploy", {})
        await agent.approvals.approve(request.id)
        await until(lambda: agent.bus.collect("app:boss"))
        assert ("tool", "Deployed.") in await transcript(agent, "app:boss")


async def test_an_approval_that_has_expired_meanwhile_counts_as_denied(reopen, clock):
    clock.advance(days=1)
    async with reopen() as agent:
        await until(lambda: agent.bus.collect("app:boss"))
        await agent.settle()
        assert not (await agent.ask("/approve 1", session="boss", role="owner")).text.startswith("Approved")
        (result,) = [text for role, text in await transcript(agent, "app:boss") if role == "tool"]
        assert "approv" in result.lower()


@pytest.fixture
async def telegram():
    """The chat as the crash left it. Its message is handed out again, as if it had never been confirmed."""
    platform = Telegram()
    async with (server := platform.server), aiohttp.ClientSession(raise_for_status=True) as http:
        await platform.say("Write a poem", 4)
        await http.post(f"{server.url}/bot{server.token}/sendMessage", json={"chat_id": 4, "text": "Half of …"})
        yield platform
    assert server.violations == []


async def test_the_bot_goes_on_where_it_was(reopen, telegram):
    section = telegram.settings(owners=[1], allow_from=[4, 5])
    async with reopen(channels={"telegram": section}) as agent, serving(agent, telegram.channel(section)):
        await until(lambda: telegram.texts(4) == ["Now."], 6)
        await telegram.say("Let me in", 2)  # A new stand-in counts from 1, so this has the id of an old message.
        await telegram.say("I was paired", 2)
        await agent.bus.publish_outbound(OutboundMessage("telegram", "5", "For one who has blocked the bot"))
        await until(lambda: "Now." in telegram.texts(2), 6)
        await agent.settle(turns=False)  # One turn still waits for its approval.
        assert await transcript(agent, "telegram:4") == [("user", "Write a poem"), ("assistant", "Now.")]
    assert (telegram.texts(4), telegram.texts(5)) == (["Now."], [])


async def test_everything_in_it_is_found(reopen, model, stack):
    agent = await stack.enter_async_context(reopen())
    console = await Console.on(agent, stack)

    async def say(session, text, **who):
        return (await agent.ask(text, session=session, **who)).text

    async def prompt(session, **who):
        await say(session, "Deploy the billing service", **who)
        return next(each for each in reversed(model.requests) if "Deploy the billing" in each.messages[-1].content)

    assert [each["person"] for each in await console.items("members")] == [f"telegram:{n}" for n in (1, 2, 4, 5)]
    assert [each["person"] for each in await console.get("pairing")] == ["telegram:3"]
    assert (await agent.sessions.health()).coverage_faults == []
    assert await transcript(agent, "cli:trip") == [("user", "Pack the oilskins"), ("assistant", "Packed.")]
    assert len(await console.items("cases")) == 3
    repeat = await agent.bus.request(InboundMessage("app", "keyed", "keyed", "Once", message_id="key"))
    assert (await repeat.reply()).text == "Kept for a repeat."

    assert [text for _, text in await transcript(agent, "app:ann")] == [
        *("I prefer green tea", "OK.", "Which train goes to Oslo? 猫", "The night train.", "Name a colour", "Blue.")
    ]
    assert (await say("ann", "/take 1")).endswith("Red.")
    text = (await prompt("ann")).text
    assert "They plan a trip to Oslo." in text and "night train" not in text
    facts = await agent.memory.facts(person="cli:user")
    assert {(each.text, each.pinned) for each in facts} == {
        ("Prefers green tea", False),
        ("My phone number is 222", True),
    }
    assert "Reach Oslo" in (await prompt("new", person="ann")).text
    assert "The night train." in [each.text for each in await agent.memory.search("trains", session="app:ann")]
    assert [each.counts["messages"] for each in await agent.memory.receipts()] == [2]

    text = (await prompt("reader")).text
    assert "GIST" in text and "PAGE4" in text
    assert "Count the stairs" in await say("work", "/tasks") and "Water the fern" in await say("work", "/schedule")
    assert "Deploy billing after its migration" in (await prompt("ops")).messages[-1].content
    assert "confirmed_at" in await say("ops", "/experience export")
    assert [each.data for each in (await prompt("telegram:1")).images] == [PNG]
    assert (await agent.sessions.read("telegram:-100")).session.is_group
    assert dict(await agent.sessions.usage("purpose")).keys() == {"turn", "summary", "rendition", "facts"}


async def test_kept_replies_notes_and_channels_state_are_found(source, reopen):
    if int(source.name.partition(".")[0]) < 10:
        pytest.skip("this format has none")
    async with reopen() as agent:
        kept = await agent.bus.kept_reply("first")
        assert (kept.reply.text, kept.details) == ("Kept by name.", {"n": 1})
        assert [each.command for each in await agent.admin.chat.notes("app:noted")] == ["/help"]
        async with serving(agent, Silent()) as channel:
            assert await channel.reception.state.get("cursor") == b"42"


async def test_requests_pauses_and_events_are_found(source, reopen, model, clock):
    if int(source.name.partition(".")[0]) < 9:
        pytest.skip("this format has none")
    heard = []

    class Diary(Extension):
        async def turn_ended(self, ctx, reply):
            heard.append(reply.text)

    async with reopen(extensions=[Diary()]) as agent:
        await until(lambda: any("A filled form" in each.text and "Be formal" in each.text for each in model.requests))
        assert [each.key for each in await agent.sessions.paused()] == ["app:desk"]
        assert await transcript(agent, "app:desk") == [("user", "Is anyone there?"), ("assistant", "A person here.")]
        assert not any(each.rewrite_pending for each in await agent.memory.receipts())
        clock.advance(minutes=1)
        await until(lambda: "Undelivered." in heard)


async def test_every_turn_has_a_timeline(reopen):
    async with reopen() as agent:
        await agent.settle(turns=False)
        timelines = []
        for session in (each.session for each in await agent.sessions.overviews()):
            turns = {each.turn for each in (await agent.sessions.read(session.key)).messages}
            timelines += [await agent.admin.timelines.of(session.key, turn) for turn in turns]
    assert any(each.spent.input_tokens for each in timelines)
    assert all(each.started_at <= each.ended_at for each in timelines)
