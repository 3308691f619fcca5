import asyncio
import time

import pytest

from agentloop import Command, LLMResponse, Model, Outcome
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import Recorder, echo, said, serving, transcript, until


@pytest.mark.parametrize("stop", ["/stop", "/stop@my_bot", " /STOP please "])
async def test_stop_ends_a_hung_model_call(start, stop):
    held = Hold()
    model = ScriptedModel(held, "Next.")
    agent = await start(model)
    async with serving(agent, Recorder()) as channel:
        await agent.bus.publish_inbound(said("work"))
        await held.reached.wait()
        for text in (stop, stop, "again"):
            await agent.bus.publish_inbound(said(text))
            await agent.settle()
    assert channel.texts == ["Stopped the current task.", "No active task to stop.", "Next."]
    assert "cancelled" in model.requests[-1].text


@pytest.mark.parametrize("blocking", [False, True])
async def test_stop_ends_a_tool_and_keeps_finished_results(start, blocking):
    running = []

    async def quick() -> str:
        return "quick result"

    async def waits() -> None:
        running.append(True)
        await asyncio.sleep(600)

    def blocks() -> None:
        running.append(True)
        while running:
            time.sleep(0.01)

    model = ScriptedModel([call("quick"), call("blocks" if blocking else "waits")], "Next.")
    agent = await start(model, tools=[quick, waits, blocks])
    turn = asyncio.create_task(agent.ask("work"))
    await until(lambda: running)
    await agent.ask("/stop")
    assert (await turn).outcome == Outcome.STOPPED
    running.clear()
    assert (await agent.ask("again")).text == "Next."
    first, second = (message.content for message in model.requests[-1].messages if message.role == "tool")
    assert first == "quick result"
    assert "interrupted, outcome unknown" in second


async def test_what_was_said_before_a_stop_is_kept(start):
    class Trailing(Model):
        async def complete(self, request, on_text):
            on_text("Once upon")
            await asyncio.sleep(600)
            return LLMResponse("never")

    agent = await start(Trailing())
    story = agent.stream("A story")
    await anext(story)
    await agent.ask("/stop")
    assert (await anext(story)).outcome == Outcome.STOPPED
    assert await transcript(agent, "app:default") == [("user", "A story"), ("assistant", "Once upon")]


async def test_stop_reaches_a_turn_that_waits_for_a_place(start):
    held = Hold()
    model = ScriptedModel(held)
    agent = await start(model, agent={"max_concurrent_turns": 1})
    await agent.bus.publish_inbound(said("hog", chat="other"))
    await held.reached.wait()
    with await agent.bus.request(said("waiting")) as exchange:
        assert (await agent.ask("/stop", session="test:room", person="ann")).text.startswith("Stopped")
        assert (await exchange.reply()).outcome == Outcome.STOPPED
    assert len(model.requests) == 1


async def test_stop_takes_the_messages_that_were_to_join_the_turn_but_no_later_one(start):
    held = Hold()
    agent = await start(ScriptedModel(held, default=echo))
    await agent.bus.publish_inbound(said("work"))
    await held.reached.wait()
    await asyncio.gather(*(agent.bus.publish_inbound(said(text)) for text in ("and this", "/stop", "fresh")))
    await agent.settle()
    assert [text for _, text in await transcript(agent, "test:room")] == ["work", "and this", "fresh", "re: fresh"]


async def test_in_a_group_stop_and_new_need_standing(start):
    held = Hold()
    agent = await start(ScriptedModel(held))

    async def say(text, person, role="member"):
        return (await agent.ask(text, session="test:room", person=person, role=role, group=True)).text

    await agent.bus.publish_inbound(said("work", group=True))
    await held.reached.wait()
    assert "Only its sender or an owner" in await say("/stop", "bob")
    assert (await say("/stop", "bob", "owner")).startswith("Stopped")
    assert "only an owner" in await say("/new", "ann")
    assert (await say("/new", "ann", "owner")).startswith("New session started")


async def test_status_answers_during_a_turn_while_other_commands_wait(start):
    held = Hold()
    agent = await start(ScriptedModel(held))
    await agent.bus.publish_inbound(said("work"))
    await held.reached.wait()
    with await agent.bus.request(said("/usage")) as usage:
        status = (await agent.ask("/status", session="test:room", person="ann")).text
        held.release()
        assert "1 model call." in (await usage.reply()).text
    assert "test:ann (member)" in status
    assert "working, 1 waiting" in status


async def test_commands_touch_neither_the_transcript_nor_the_idle_clock_nor_the_note(start, clock):
    model = ScriptedModel(default="OK.")
    agent = await start(model, helper_model=ScriptedModel("SUMMARY"), session_ttl_minutes=10)
    await agent.ask("hello")
    for minutes in (9, 1):
        clock.advance(minutes=minutes)
        await agent.settle()
        for text in ("/status", "/help", "/usage", "/model", "/stop", "/restart", "/hlep"):
            assert (await agent.ask(text)).outcome == Outcome.COMMAND
    assert len(await transcript(agent, "app:default")) == 2
    await agent.ask("back")
    assert "Inactive for 10 minutes" in model.requests[-1].text


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("/stpo", "Did you mean /stop?"),
        ("/modle gpt", "Did you mean /model?"),
        ("/zzz", "/help lists"),
        ("/xyzzy", "/help lists"),
        ("/new idea for a name", "takes no arguments"),
        ("/etc/hosts is wrong", "from the model"),
        ("/models folder is empty", "from the model"),
        ("/tmp is full", "from the model"),
        ("/new\nis the first line of a paste", "from the model"),
        ("/", "from the model"),
        ("please /stop", "from the model"),
    ],
)
async def test_commands_are_told_from_text(start, text, answer):
    agent = await start(ScriptedModel("from the model"))
    assert answer in (await agent.ask(text)).text


async def test_restart_is_for_owners_and_never_restarts_a_host(start):
    agent = await start(ScriptedModel())
    assert "Only an owner" in (await agent.ask("/restart")).text
    assert "Nothing was restarted" in (await agent.ask("/restart", role="owner")).text


async def test_model_changes_one_session_and_only_for_an_owner(start, model_server):
    server = await model_server(default="OK.")
    agent = await start(server.settings)
    assert "Only an owner" in (await agent.ask("/model openai/other")).text
    assert "no such provider" in (await agent.ask("/model nonsense", role="owner")).text
    assert "needs a key" in (await agent.ask("/model groq/other", role="owner")).text
    assert "openai/other" in (await agent.ask("/model openai/other", role="owner")).text
    await agent.ask("hi")
    await agent.ask("hi", session="another")
    await agent.ask("/model default", role="owner")
    await agent.ask("hi")
    assert [body["model"] for body in server.bodies] == ["other", "scripted", "scripted"]


async def test_a_programs_own_commands_are_listed_run_and_contained(start):
    async def greet(context):
        return f"Hello {context.arguments.title()[0]}, from {context.person}"

    agent = await start(ScriptedModel(), commands=[Command("greet", "Say hello", greet, arguments="NAME")])
    listed = (await agent.ask("/help")).text
    assert [line.split()[0].strip("/:") for line in listed.splitlines()] == [
        *("approve", "compact", "context", "deny", "experience", "forget", "greet", "help", "memory", "model", "new"),
        *("pause", "paused", "remember", "restart", "resume", "retry", "say", "schedule", "status", "stop", "take"),
        *("tasks", "undo", "usage"),
    ]
    assert (await agent.ask("/greet bo")).text == "Hello B, from app:default"
    assert "failed with IndexError" in (await agent.ask("/greet")).text
