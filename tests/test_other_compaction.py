import asyncio
import re

import pytest

from agentloop import Outcome
from agentloop.errors import PromptTooLongError
from agentloop.sessions.transcript import INTERRUPTED, Message
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import said, transcript, until

KEY = "app:default"


def words(tokens):
    return "filler " * (tokens // 2)


async def test_compact_summarises_now(start):
    model = ScriptedModel(default="OK.")
    agent = await start(model, helper_model=ScriptedModel("SUMMARY"), compaction={"min_tokens": 5000})
    await agent.ask("MARKER")
    assert (await agent.ask("/compact")).text == "Compacted 2 messages."
    assert (await agent.ask("/compact")).text == "Nothing to compact."
    await agent.ask("next")
    assert [model.requests[-1].text.count(each) for each in ("MARKER", "SUMMARY", "Resumed")] == [0, 1, 0]


async def test_compact_can_be_stopped(start):
    held = Hold()
    agent = await start(ScriptedModel(default="OK."), helper_model=ScriptedModel(held, "SUMMARY"))
    await agent.ask("hello")
    compact = asyncio.create_task(agent.ask("/compact"))
    await held.reached.wait()
    assert (await agent.ask("/stop")).text.startswith("Stopped")
    assert (await compact).outcome == Outcome.STOPPED
    assert (await agent.ask("/compact")).text == "Compacted 2 messages."


async def test_new_drops_the_window_the_note_and_the_digest_without_waiting(start, clock):
    model, held = ScriptedModel(default="OK."), Hold("LATE")
    settings = {"session_ttl_minutes": 15, "compaction": {"keep_recent_turns": 1}}
    agent = await start(model, helper_model=ScriptedModel("EARLY", held), **settings)
    await agent.ask("ONE")
    await agent.ask("TWO")
    clock.advance(minutes=15)
    await agent.settle()
    assert (await agent.ask("/new")).text.startswith("New session started")
    await agent.ask("fresh")
    held.release()
    await agent.settle()
    await agent.ask("more")
    assert not re.search("ONE|TWO|EARLY|LATE|Resumed", model.requests[-2].text + model.requests[-1].text)
    stored = await agent.sessions.read(KEY)
    assert ([each.text for each in stored.summaries], len(stored.messages)) == (["EARLY", "LATE"], 8)


async def test_a_summary_that_was_under_way_does_not_outlive_new(start, clock):
    model, held = ScriptedModel(default="OK."), Hold("GHOST")
    agent = await start(model, helper_model=ScriptedModel(held, default="LATE"), session_ttl_minutes=15)
    await agent.ask("MARKER")
    clock.advance(minutes=15)
    await held.reached.wait()
    await agent.ask("/new")
    held.release()
    await agent.settle()
    await agent.ask("fresh")
    assert not re.search("MARKER|GHOST|LATE", model.requests[-1].text)


async def test_a_prompt_that_nears_the_window_is_compacted_in_the_background(start):
    model = ScriptedModel(default="OK.", context_window=4000)
    agent = await start(model, helper_model=ScriptedModel(default="SUMMARY"))
    for number in range(30):
        await agent.ask(f"T{number} {words(300)}")
        await agent.settle()
    assert not model.refusals
    assert not any("Excerpt" in request.text for request in model.requests)
    assert all(f"T{number - 1} " in model.requests[number].text for number in range(1, 30))
    assert "SUMMARY" in model.requests[-1].text


async def test_no_turn_waits_for_a_helper_that_hangs(start):
    model = ScriptedModel(default="OK.", context_window=4000)
    agent = await start(model, helper_model=ScriptedModel(default=Hold()))
    for number in range(30):
        assert (await agent.ask(f"T{number} {words(300)}")).text == "OK."
    assert not model.refusals
    assert "T0 " in model.requests[-1].text


async def test_the_current_task_survives_a_compaction_in_mid_turn(start):
    async def dump() -> str:
        return f"START {words(9000)} END"

    model = ScriptedModel("A is done.", call("dump"), call("dump", again=1), "B is done.", "OK.", context_window=4000)
    agent = await start(model, helper_model=ScriptedModel(default="Only task A."), tools=[dump])
    await agent.ask("Do task A")
    assert (await agent.ask("Do task B,\nword for word")).text == "B is done."
    for request in model.requests[2:]:
        assert [each.content for each in request.messages if each.role == "user"][-1].endswith(
            "Do task B,\nword for word"
        )
        assert re.search("START.*recall.*END", request.text, re.DOTALL)
    assert (await agent.ask("next")).text == "OK."
    assert not model.refusals
    assert ("tool", await dump()) in await transcript(agent, KEY)


async def test_two_compactors_leave_one_consistent_summary(make, clock):
    model, held = ScriptedModel(default="OK.", context_window=4000), Hold("SUMMARY")
    helper = ScriptedModel(held)
    async with make(model, helper_model=helper, session_ttl_minutes=0.5) as agent:
        await agent.ask(f"OLD {words(2300)}")
        await held.reached.wait()
        clock.advance(45)
        await agent.tick()
        await agent.ask("MARKER")
        held.release()
        await agent.settle()
    async with make(model) as agent:
        await agent.ask("again")
    assert len(helper.requests) == 1
    assert [model.requests[-1].text.count(each) for each in ("OLD", "SUMMARY", "MARKER")] == [0, 1, 1]


@pytest.mark.parametrize("states_its_window", [True, False])
async def test_a_history_too_large_for_any_one_call_is_summarised_in_pieces(make, states_its_window):
    async with make(ScriptedModel(default="OK.")) as agent:
        for number in range(20):
            await agent.ask(f"T{number}. {words(1500)}")
    accepted = []

    def answer(request):
        if request.tokens > 8000:
            return PromptTooLongError("too long", window=8000 if states_its_window else None)
        accepted.append(request)
        return "SUMMARY" if request.purpose == "summary" else "Hello."

    model = ScriptedModel(default=answer)
    async with make(model, compaction={"ladder": "off"}) as agent:
        assert (await agent.ask("hello")).text == "Hello."
        await agent.settle()
        assert (await agent.ask("again")).text == "Hello."
    summarised = "".join(request.text for request in accepted if request.purpose == "summary")
    assert [summarised.count(f"T{number}.") for number in range(15)] == [1] * 15
    assert len(model.requests) < 20
    assert "SUMMARY" in model.requests[-1].text


async def test_one_message_larger_than_the_helpers_window_reaches_it_whole(start):
    helper = ScriptedModel(default="PART", context_window=1000)
    agent = await start(ScriptedModel("OK."), helper_model=helper)
    await agent.ask("你好" * 2000)
    await agent.ask("/compact")
    assert not helper.refusals
    assert sum(request.text.count("好") for request in helper.requests) == 2000


async def test_a_message_that_can_never_fit_is_refused_and_the_session_goes_on(start):
    model = ScriptedModel(default="OK.", context_window=2000)
    agent = await start(model, helper_model=ScriptedModel(default="SUMMARY"))
    await agent.ask("hello")
    with pytest.raises(PromptTooLongError, match="too long"):
        await agent.ask(words(5000))
    assert (await agent.ask("shorter")).text == "OK."
    assert [each.content[-5:] for each in model.requests[-1].messages[1:]] == ["hello", "OK.", "orter"]
    assert (await agent.sessions.read(KEY)).summaries == []
    assert not model.refusals


async def test_an_interrupted_turn_is_folded_into_the_summary_and_still_resumes(make, cli, model_server):
    running = []

    async def slow() -> None:
        running.append(True)
        await asyncio.sleep(600)

    model = ScriptedModel("OK.", call("slow"), "Resumed.")
    async with make(model, tools=[slow]) as agent:
        await agent.ask("EARLIER", session="test:room", person="ann")
        await agent.bus.publish_inbound(said("TASK"))
        await until(lambda: running)
    server = await model_server("SUMMARY")
    cli.configure(server)
    await cli("sessions", "compact", "test:room")
    assert all(each in server.model.requests[0].text for each in ("EARLIER", "TASK", INTERRUPTED))
    async with make(model, tools=[slow]) as agent:
        await agent.settle()
    assert [model.requests[-1].text.count(each) for each in ("EARLIER", "SUMMARY", "TASK", INTERRUPTED)] == [0, 1, 1, 1]


async def test_the_digest_gives_way_to_a_request_that_only_just_fits(start):
    model = ScriptedModel(default="OK.", context_window=4096)
    agent = await start(model, helper_model=ScriptedModel(default=words(700)))
    await agent.ask(words(1000))
    await agent.ask("/compact")
    assert (await agent.ask(words(3800))).text == "OK."
    assert not model.refusals


@pytest.mark.parametrize("how", ["/compact", "/new"])
async def test_pieces_that_were_written_survive_a_shutdown(make, how):
    held = Hold()
    helper = ScriptedModel("PIECE", "PIECE", held, default="PIECE", context_window=1000)
    async with make(ScriptedModel(default="OK."), helper_model=helper) as agent:
        for number in range(6):
            await agent.ask(f"T{number}. {words(500)}", session="test:room", person="ann")
        await agent.bus.publish_inbound(said(how))
        await held.reached.wait()
    async with make(ScriptedModel(), helper_model=helper) as agent:
        await agent.settle()
        assert [each.text for each in (await agent.sessions.read("test:room")).summaries] == ["PIECE"] * 6
    assert [sum(f"T{number}." in request.text for request in helper.requests) for number in range(6)] == [
        1,
        1,
        2,
        1,
        1,
        1,
    ]


@pytest.mark.sqlite_only
async def test_only_the_newest_part_of_a_huge_import_is_read_for_a_turn(start):
    model, helper = ScriptedModel("OK.", context_window=10_000_000), ScriptedModel(default="SUMMARY")
    agent = await start(model, helper_model=helper, compaction={"block_turns": 0})
    await agent.sessions.add(KEY, [Message(("user", "assistant")[n % 2], f"<{n}>") for n in range(9000)])
    await agent.ask("hello")
    await agent.settle()
    assert len(model.requests[0].messages) == 2002
    assert "<0>" in model.requests[0].messages[0].content
    assert re.findall(r"<(\d+)>", "".join(request.text for request in helper.requests)) == [str(n) for n in range(7000)]
