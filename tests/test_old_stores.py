"""What a release stored opens, whole, in every later one. On PostgreSQL the store is moved over first."""

import gzip
import sqlite3
from contextlib import closing

import pytest

from agentloop import InboundMessage
from agentloop.bus import members, pairing
from agentloop.storage.schema import FORMAT_VERSION
from agentloop.storage.store import open_store
from agentloop.testing import ScriptedModel
from tests.data.stores.write import deploy, page
from tests.platforms import PNG
from tests.support import ROOT, transcript, until

STORES = sorted((ROOT / "tests/data/stores").glob("*.db.gz"))


def test_the_present_format_has_a_store():
    assert f"{FORMAT_VERSION}.db.gz" in [each.name for each in STORES]


@pytest.fixture(params=STORES, ids=lambda path: path.name)
async def store(request, cli, database_url):
    cli.data.mkdir()
    (path := cli.data / "agentloop.db").write_bytes(gzip.decompress(request.param.read_bytes()))
    if database_url:
        cli.configure(None)
        await cli("move")
    return path


@pytest.mark.sqlite_only
async def test_opening_it_loses_no_row(store):
    def sizes():
        with closing(sqlite3.connect(store)) as db:
            tables = db.execute("SELECT name FROM sqlite_master WHERE type = 'table'").fetchall()
            return {name: db.execute(f"SELECT COUNT(*) FROM {name}").fetchone()[0] for (name,) in tables}

    before = sizes()
    async with open_store(store.parent, None):
        assert sizes().items() >= before.items() and sum(map(bool, before.values())) >= 29


async def test_everything_in_it_is_found(store, start, clock, database_url):
    model = ScriptedModel(default="Now.", context_window=12_000)
    options = {"tools": [page, deploy], "policy": {"owner": {"deploy": "ask"}}, "experience": {"enabled": True}}
    agent = await start(model, helper_model="off", **options)

    async def say(session, text, **who):
        return (await agent.ask(text, session=session, **who)).text

    async def prompt(session, **who):
        await say(session, "Deploy the billing service", **who)
        return model.requests[-1]

    async with open_store(store.parent, database_url) as db:
        assert [each.person for each in await db.read(members.everyone)] == ["telegram:1", "telegram:2"]
        assert [each.person for each in await db.read(pairing.waiting, 0)] == ["telegram:3"]
    assert (await agent.sessions.health()).coverage_faults == []
    assert [each.content for each in await agent.bus.collect("app:away")] == ["Undelivered."]
    assert [each.content for each in await until(lambda: agent.bus.collect("app:busy"))] == ["Now."]
    assert (await say("boss", "/approve 1", role="owner")).startswith("Approved")
    await agent.settle()
    assert ("tool", "Deployed.") in await transcript(agent, "app:boss")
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
