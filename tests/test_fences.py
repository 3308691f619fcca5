"""A worker that was given up for dead while it worked commits nothing more for that work."""

import asyncio

import pytest

from agentloop import Command
from agentloop.errors import SessionError
from agentloop.store import open_store
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import said, transcript, until

DEEDS = {
    "new": lambda context: context.start_over(),
    "remember": lambda context: context.memory.remember("Likes tea"),
    "forget": lambda context: context.memory.forget("coffee"),
    "model": lambda context: context.choose_model(None),
    "compact": lambda context: context.compact(),
    "undo": lambda context: context.undo(),
}


@pytest.fixture
def hand_over(tmp_path, database_url):
    """Does to the store what another worker does when it takes over."""

    async def to_another(sql):
        async with open_store(tmp_path / "data", database_url) as db:
            await db.write(lambda tx: tx.execute("INSERT INTO workers (id) VALUES ('other')"))
            await db.write(lambda tx: tx.execute(sql))

    return to_another


@pytest.fixture(autouse=True)
def no_ticks(monkeypatch):
    """A worker that wakes writes before its next tick tells it what it has lost."""
    monkeypatch.setattr("agentloop.dispatch.agent_loop._TICK_SECONDS", 3600)


@pytest.mark.parametrize("deed", DEEDS)
async def test_a_lost_command_changes_nothing(start, hand_over, deed):
    refused = asyncio.Event()

    async def late(context):
        await hand_over("UPDATE inbox SET worker = 'other'")
        with pytest.raises(SessionError, match="no longer holds"):
            await DEEDS[deed](context)
        refused.set()

    agent = await start(ScriptedModel(default="OK."), commands=[Command("late", "Late", late)])
    for text in ("Hello", "/remember Likes coffee"):
        await agent.ask(text, session="test:room", person="ann")
    before = await agent.sessions.read("test:room"), await agent.memory.facts()
    await agent.bus.request(said("/late"))
    await until(refused.is_set)
    assert (await agent.sessions.read("test:room"), await agent.memory.facts()) == before


async def test_a_lost_turns_tool_writes_nothing_but_a_task_that_outlives_a_turn_can(start, hand_over):
    outcomes, go_on = [], asyncio.Event()

    async def link():
        try:
            outcomes.append(await agent.memory.link("app:one", "app:two"))
        except SessionError as error:
            outcomes.append(str(error))

    async def afterwards():
        await go_on.wait()
        await link()

    tasks = []

    async def detach() -> str:
        """Start something."""
        tasks.append(asyncio.create_task(afterwards()))
        return "Started."

    async def late() -> str:
        """Do it late."""
        await hand_over("UPDATE inbox SET worker = 'other'")
        await link()
        return "Done."

    agent = await start(ScriptedModel(call("detach"), "OK.", call("late")), tools=[detach, late])
    await agent.ask("Start")
    await agent.bus.request(said("Go"))
    await until(lambda: outcomes)
    go_on.set()
    await tasks[0]
    assert outcomes == ["This process no longer holds test:room.", ["app:one", "app:two"]]
    assert [role for role, _ in await transcript(agent, "test:room")] == ["user", "assistant"]


async def test_a_lost_compaction_stores_no_summary(start, hand_over):
    agent = await start(ScriptedModel("OK."), helper_model=ScriptedModel(held := Hold("A summary.")))
    await agent.ask("Hello")
    compacting = asyncio.create_task(agent.consolidator.compact("app:default"))
    await held.reached.wait()
    await hand_over("UPDATE sessions SET compactor = 'other'")
    held.release()
    with pytest.raises(SessionError, match="no longer compacts"):
        await compacting
    assert (await agent.sessions.read("app:default")).summaries == []


async def test_a_worker_that_was_given_up_takes_its_next_message(start, hand_over):
    agent = await start(ScriptedModel("OK."))
    await hand_over("DELETE FROM workers")
    assert (await agent.ask("Hello")).text == "OK."
