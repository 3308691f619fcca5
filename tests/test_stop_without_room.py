"""`/stop` while the store cannot be written."""

import asyncio
from contextlib import asynccontextmanager

import anyio
import pytest

from agentloop import Outcome
from agentloop.errors import NotYourSessionError, StorageError
from agentloop.testing import Hold, ScriptedModel, call
from agentloop_channels.http import HttpChannel, HttpSettings
from tests.support import Api, Recorder, echo, free_port, said, serving, transcript, until

pytestmark = pytest.mark.sqlite_only
STOPPED = "Stopped the current task."


@asynccontextmanager
async def no_room(agent):
    """SQLite itself then refuses every write, and still reads."""
    db = agent._engine.db
    await db.read(lambda tx: tx.execute("PRAGMA query_only = ON"))
    try:
        yield
    finally:
        await db.read(lambda tx: tx.execute("PRAGMA query_only = OFF"))


@pytest.fixture
def work():
    async def work() -> str:
        """Work."""
        states.append("started")
        try:
            await anyio.sleep_forever()
        finally:
            states.append("ended")

    states = []
    return work, states


async def test_in_python_only_the_sessions_person_stops_its_tool(start, work):
    tool, states = work
    agent = await start(ScriptedModel(call("work"), default=echo), tools=[tool])
    running = asyncio.create_task(agent.ask("Go", person="ann"))
    await until(lambda: states)
    async with no_room(agent):
        with pytest.raises(StorageError):
            await agent.ask("/new", person="ann")
        with pytest.raises(NotYourSessionError):
            await agent.ask("/stop", person="bo")
        assert states == ["started"]
        assert (await agent.ask("/stop", person="ann")).text == STOPPED
        assert (await running).outcome == Outcome.STOPPED
        await until(lambda: states == ["started", "ended"])
    assert (await agent.ask("Next", person="ann")).text == "re: Next"


async def test_over_http_a_repeated_stop_does_not_reach_the_next_turn(start, stack):
    agent, port = await start(ScriptedModel(first := Hold("Never."), second := Hold("Second."))), free_port()
    await stack.enter_async_context(serving(agent, HttpChannel(HttpSettings(port=port))))
    await until((api := Api(port, stack)).healthy)
    running = asyncio.create_task(api.ask("Go"))
    await first.reached.wait()
    async with no_room(agent):
        assert await api.streamed("/stop", key="k") == STOPPED
        assert await running == "Stopped."
    running = asyncio.create_task(api.ask("Again"))
    await second.reached.wait()
    assert await api.ask("/stop", key="k") == STOPPED
    second.release()
    assert await running == "Second."


async def test_a_step_that_waits_for_room_is_stopped_and_still_counted(start, work, logs):
    tool, states = work
    agent = await start(ScriptedModel(held := Hold(call("work"))), tools=[tool])
    async with serving(agent, Recorder()) as channel:
        await agent.bus.publish_inbound(said("Go"))
        await held.reached.wait()
        async with no_room(agent):
            held.release()
            await until(lambda: any("Waiting for the store" in line for line in logs))
            await agent.bus.publish_inbound(said("/stop"))
            await until(lambda: channel.texts)
        await agent.settle()
    assert (channel.texts, states) == ([STOPPED], [])
    assert await transcript(agent, "test:room") == [("user", "Go")]
    assert await agent._engine.db.read(lambda tx: tx.value("SELECT COUNT(*) FROM model_calls")) == 1


async def test_on_a_platform_a_stop_passes_a_message_that_cannot_be_stored(platform, bot, work):
    tool, states = work
    async with bot(ScriptedModel(call("work"), default=echo), tools=[tool]) as agent:
        await platform.say("Go")
        await until(lambda: states)
        async with no_room(agent):
            await platform.say("Hello?")
            await platform.say(f"{platform.prefix}stop")
            await until(lambda: states == ["started", "ended"] and platform.texts())
        await platform.say("Next")
        await until(lambda: "re: Next" in platform.texts())
    assert [text for text in platform.texts() if not text.startswith("re: ")] == [STOPPED]
