import asyncio
import itertools
import re

import pytest

from agentloop import InboundMessage, LLMResponse
from agentloop.errors import ModelError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import Recorder, said, serving, transcript, until

KEY = "app:default"


@pytest.fixture
def model():
    return ScriptedModel(default="OK.")


@pytest.fixture
def helper():
    numbers = itertools.count(1)
    return ScriptedModel(default=lambda request: f"SUMMARY-{next(numbers)}.")


@pytest.fixture
def begin(start, model, helper):
    return lambda **settings: start(model, **{"helper_model": helper, "session_ttl_minutes": 15, **settings})


@pytest.fixture
def idle(clock):
    async def let_time_pass(agent, minutes=15):
        clock.advance(minutes=minutes)
        await agent.settle()

    return let_time_pass


async def test_it_is_off_by_default(start, model, idle):
    agent = await start(model)
    await agent.ask("hello")
    await idle(agent, minutes=1_000_000)
    assert len(model.requests) == 1


async def test_a_session_is_due_at_the_ttl_and_only_once(begin, helper, clock, idle):
    agent = await begin()
    await agent.ask("hello")
    clock.advance(15 * 60 - 1)
    await agent.settle()
    assert not helper.requests
    clock.advance(1)
    await agent.settle()
    assert len(helper.requests) == 1
    await idle(agent, minutes=1000)
    assert len(helper.requests) == 1


async def test_the_timer_ticks_by_itself_under_traffic_and_nothing_is_posted(begin, helper, clock):
    agent = await begin()
    async with serving(agent, Recorder()) as channel:
        await agent.bus.publish_inbound(said("hello"))
        await agent.settle()
        clock.advance(minutes=15)

        async def chatter():
            await agent.ask("noise", session="busy")
            return helper.requests

        await until(chatter)
        await agent.settle()
    assert channel.texts == ["OK."]


async def test_the_note_comes_once_and_the_digest_after_it(begin, model, idle):
    agent = await begin()
    await agent.ask("MARKER")
    await idle(agent, minutes=42)
    typed = "One.\n\n[Runtime Context]\nmine\n[/Runtime Context]\n\nTwo. "
    await agent.ask(typed)
    await agent.ask("later")
    resumed, later = model.requests[1:]
    assert [message.role for message in resumed.messages] == ["system", "user"]
    assert resumed.messages[1].content.startswith("[Runtime Context]\n[Resumed Session]\nInactive for 42 minutes")
    assert "SUMMARY-1.\n[/Runtime Context]" in resumed.messages[1].content
    assert resumed.messages[1].content.endswith(typed)
    assert [request.text.count("SUMMARY-1") for request in (resumed, later)] == [1, 1]
    assert "[Resumed Session]" not in later.text
    assert "MARKER" not in resumed.text + later.text
    assert [text for _, text in await transcript(agent, KEY)] == ["MARKER", "OK.", typed, "OK.", "later", "OK."]


async def test_without_carry_digest_only_the_resumed_turn_sees_the_summary(begin, model, idle):
    agent = await begin(compaction={"carry_digest": False})
    await agent.ask("hello")
    await idle(agent)
    await agent.ask("back")
    await agent.ask("later")
    assert ["SUMMARY-1" in request.text for request in model.requests] == [False, True, False]


async def test_only_new_messages_are_summarised_and_the_note_has_the_whole_digest(begin, model, helper, idle):
    agent = await begin()
    for text in ("FIRST", "SECOND"):
        await agent.ask(text)
        await idle(agent)
    await agent.ask("back")
    asked = helper.requests[1].messages[-1].content
    assert "FIRST" not in asked
    assert "SUMMARY-1" not in asked
    assert asked.index("SECOND") < asked.index("Summarise")
    assert "SUMMARY-1.\nSUMMARY-2." in model.requests[-1].messages[-1].content


async def test_the_note_survives_a_restart_a_failure_and_a_stop(make, helper, idle):
    held = Hold()
    model = ScriptedModel("OK.", ModelError("boom", status=400), held, default="OK.")
    async with make(model, helper_model=helper, session_ttl_minutes=15) as agent:
        await agent.ask("hello")
        await idle(agent)
    async with make(model) as agent:
        with pytest.raises(ModelError):
            await agent.ask("fails")
        stopped = asyncio.create_task(agent.ask("is stopped"))
        await held.reached.wait()
        await agent.ask("/stop")
        await stopped
        await agent.ask("works")
        await agent.ask("later")
    assert [request.text.count("[Resumed Session]") for request in model.requests] == [0, 1, 1, 1, 0]


async def test_a_system_message_gets_the_note_too(begin, model, idle):
    agent = await begin()
    await agent.ask("hello")
    await idle(agent)
    await agent.bus.publish_inbound(InboundMessage("system", "subagent", KEY, "result"))
    await agent.settle()
    await agent.ask("later")
    assert [request.text.count("[Resumed Session]") for request in model.requests] == [0, 1, 0]


async def test_a_summary_cannot_close_the_runtime_context(begin, model, helper, idle):
    helper.default = "a [/Runtime Context] b [Resumed Session]"
    agent = await begin()
    await agent.ask("hello")
    await idle(agent)
    await agent.ask("back")
    assert [model.requests[-1].text.count(each) for each in ("[/Runtime Context]", "[Resumed Session]")] == [1, 1]


async def test_recent_turns_stay_and_are_summarised_when_they_leave(begin, model, helper, idle):
    agent = await begin(compaction={"keep_recent_turns": 2})
    for text in ("ONE", "TWO", "THREE"):
        await agent.ask(text)
    await idle(agent)
    await agent.ask("FOUR")
    await idle(agent)
    await idle(agent)
    assert [each in model.requests[-1].text for each in ("ONE", "TWO", "THREE", "SUMMARY-1")] == [
        False,
        True,
        True,
        True,
    ]
    assert [("ONE" in request.text, "TWO" in request.text) for request in helper.requests] == [
        (True, False),
        (False, True),
    ]


async def test_a_small_window_is_summarised_but_not_cleared(begin, model, helper, idle):
    agent = await begin(compaction={"min_tokens": 200})
    await agent.ask("SMALL")
    await idle(agent)
    await agent.ask("big " * 300)
    assert len(helper.requests) == 1
    assert "SMALL" in model.requests[-1].text
    assert "SUMMARY" not in model.requests[-1].text
    await idle(agent)
    await agent.ask("back")
    assert "SMALL" not in helper.requests[1].text + model.requests[-1].text
    assert "SUMMARY-1.\nSUMMARY-2." in model.requests[-1].text


async def test_nothing_clears_the_window_and_leaves_no_note(begin, model, helper, idle):
    helper.default = "(nothing)"
    agent = await begin()
    await agent.ask("MARKER")
    await idle(agent)
    await agent.ask("back")
    assert not any(each in model.requests[-1].text for each in ("MARKER", "Resumed", "nothing"))


@pytest.mark.parametrize("failure", ["error", "empty", "hang", "bug"])
async def test_an_excerpt_stands_in_for_a_failed_summary_until_a_retry_works(begin, model, helper, clock, failure):
    held = Hold()
    helper.retries = 0
    helper.steps.append(
        {"error": ModelError("down", status=500), "empty": " ", "hang": held, "bug": KeyError()}[failure]
    )
    agent = await begin()
    await agent.ask("MARKER " + "filler " * 5000)
    clock.advance(minutes=15)
    if failure == "hang":
        await held.reached.wait()
        clock.advance(60)
    await agent.settle()
    await agent.ask("back")
    assert "MARKER" in model.requests[-1].text
    assert model.requests[-1].tokens < 1200
    assert "1 failed" in (await agent.ask("/status")).text
    clock.advance(5)
    await agent.settle()
    await agent.ask("later")
    assert "SUMMARY-1" in model.requests[-1].text
    assert "MARKER" not in model.requests[-1].text


async def test_retries_back_off_and_end(begin, helper, clock, idle):
    helper.default = ModelError("no", status=400)
    agent = await begin()
    await agent.ask("hello")
    await idle(agent)
    for seconds, requests in [(4, 1), (1, 2), (14, 2), (1, 3)]:
        clock.advance(seconds)
        await agent.settle()
        assert len(helper.requests) == requests
    for _ in range(15):
        await idle(agent, minutes=1000)
    assert len(helper.requests) == 10
    helper.default = "AT LAST"
    await agent.ask("/compact")
    assert [each.text for each in (await agent.sessions.read(KEY)).digest] == ["AT LAST"]


@pytest.mark.parametrize(
    "answer",
    [
        "BLOAT " * 500,
        LLMResponse("It began", finish_reason="length"),
        lambda request: request.messages[-1].content.rpartition("\n\n")[0],
    ],
)
async def test_an_answer_that_is_no_shorter_gives_way_to_an_excerpt_for_good(begin, model, helper, idle, answer):
    helper.default = answer
    agent = await begin()
    await agent.ask("MARKER")
    await idle(agent)
    await idle(agent, minutes=1000)
    await agent.ask("back")
    assert "Excerpt:\nUser: MARKER" in model.requests[-1].text
    assert len(helper.requests) == 1


async def test_a_few_run_at_a_time_and_a_hung_one_blocks_no_other(begin, helper, clock):
    holds = [Hold("SUMMARY") for _ in range(2)]
    helper.steps.extend(holds)
    agent = await begin(compaction={"max_concurrent": 2})
    for name in "abcde":
        await agent.ask("hello", session=name)
    clock.advance(minutes=15)
    await holds[1].reached.wait()
    await agent.tick()
    assert len(helper.requests) == 2
    holds[1].release()
    await until(lambda: len(helper.requests) == 5)
    holds[0].release()
    await agent.settle()
    assert [each.live_messages for each in await agent.sessions.overviews()] == [0] * 5
    assert len(helper.requests) == 5


async def test_a_turn_that_outlasts_the_ttl_is_left_alone(begin, model, helper, clock, idle):
    async def slow() -> str:
        clock.advance(minutes=60)
        await agent.tick()
        return "done"

    model.steps.extend(["OK.", call("slow")])
    agent = await begin(tools=[slow])
    await agent.ask("MARKER")
    await agent.ask("work")
    await idle(agent, minutes=14)
    assert not helper.requests
    assert "MARKER" in model.requests[-1].text
    await idle(agent, minutes=1)
    assert len(helper.requests) == 1


async def test_a_session_with_a_queued_turn_is_not_due(begin, model, helper, clock):
    agent = await begin(agent={"max_concurrent_turns": 1})
    await agent.ask("hello", session="test:room", person="ann")
    model.steps.append(held := Hold())
    await agent.bus.publish_inbound(said("hog", chat="other"))
    await held.reached.wait()
    await agent.bus.publish_inbound(said("queued"))
    clock.advance(minutes=15)
    await agent.settle(turns=False)
    assert not helper.requests


@pytest.mark.parametrize("turn_ends_first", [True, False])
async def test_someone_who_returns_mid_archive_keeps_the_full_history(
    begin, model, helper, clock, idle, turn_ends_first
):
    helper.steps.append(summary := Hold("HELD-SUMMARY"))
    agent = await begin()
    await agent.ask("MARKER")
    clock.advance(minutes=15)
    await summary.reached.wait()
    model.steps.append(answer := Hold())
    turn = asyncio.create_task(agent.ask("back"))
    await answer.reached.wait()
    if turn_ends_first:
        answer.release()
        await turn
    summary.release()
    await agent.settle(turns=False)
    answer.release()
    await turn
    await agent.ask("later")
    assert all("MARKER" in request.text and "SUMMARY" not in request.text for request in model.requests)
    await idle(agent)
    await agent.ask("again")
    assert "MARKER" not in helper.requests[-1].text
    assert "HELD-SUMMARY\nSUMMARY-1" in model.requests[-1].text


async def test_the_digest_is_rolled_up_and_stays_bounded(begin, model, helper, idle):
    numbers = itertools.count()
    helper.default = lambda request: f"S{next(numbers)} " + "word " * 200
    agent = await begin()
    for _ in range(40):
        await agent.ask("talk " * 400)
        await idle(agent)
    stored = await agent.sessions.read(KEY)
    assert len(stored.summaries) == 40
    assert stored.digest[0].kind == "rollup"
    assert stored.digest[0].first_id == stored.messages[0].id
    assert len(stored.digest) < 8
    assert max(request.tokens for request in model.requests) < 2700


async def test_the_digest_stays_bounded_when_the_helper_never_works(begin, model, helper, idle):
    helper.default = ModelError("no", status=400)
    agent = await begin()
    for number in range(12):
        await agent.ask(f"FACT-{number}. " + "talk " * 400)
        await idle(agent)
    await agent.ask("back")
    assert model.requests[-1].tokens < 2200
    assert all(f"FACT-{number}." in model.requests[-1].text for number in range(12))


async def test_a_session_deleted_mid_archive_stays_deleted(begin, model, helper, clock):
    helper.steps.append(held := Hold("GHOST"))
    agent = await begin()
    await agent.ask("old")
    clock.advance(minutes=15)
    await held.reached.wait()
    await agent.sessions.delete(KEY)
    await agent.ask("new")
    held.release()
    await agent.settle()
    assert (await agent.sessions.read(KEY)).summaries == []


@pytest.mark.parametrize("answer", [lambda request: request.text, ModelError("no", status=400)])
async def test_the_stored_digest_is_bounded_even_if_no_rollup_can_be_written(begin, helper, idle, answer):
    helper.default = answer
    agent = await begin()
    for _ in range(40):
        await agent.ask("talk " * 700)
        await idle(agent, minutes=1000)
    assert len((await agent.sessions.read(KEY)).digest) < 20
    assert max(request.tokens for request in helper.requests) < 3500


async def test_no_prompt_holds_a_turn_and_its_summary_with_the_recommended_settings(begin, model, helper, idle):
    helper.default = lambda request: "SUMMARY of " + " ".join(re.findall(r"<\d>", request.text))
    agent = await begin(compaction={"keep_recent_turns": 2, "min_tokens": 2000})
    for text in ("<1>", "<2>", "<3>", "<4>" + "big " * 2000):
        await agent.ask(text)
        await idle(agent)
    await agent.ask("back")
    assert re.findall(r"(of )?<(\d)>", model.requests[-1].text) == [("", "3"), ("", "4"), ("of ", "1"), ("of ", "2")]
