import asyncio

import pytest

from agentloop import InboundMessage, OutboundMessage
from agentloop.errors import (
    InboxFullError,
    MessageRefusedError,
    MessageTooLargeError,
    NotRunningError,
    NotYourSessionError,
)
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import Recorder, echo, said, serving, transcript, until


async def noop() -> str:
    return "ok"


async def test_a_session_runs_in_order(start):
    agent = await start(ScriptedModel(default=echo), agent={"when_busy": "queue"})
    async with serving(agent, Recorder()) as channel:
        for number in range(30):
            await agent.bus.publish_inbound(said(f"m{number}"))
        await agent.settle()
    assert channel.texts == [f"re: m{number}" for number in range(30)]


async def test_sessions_run_side_by_side_under_the_bound(start):
    holds = [Hold(name) for name in "abc"]
    agent = await start(ScriptedModel(*holds), agent={"max_concurrent_turns": 2})
    asks = []
    for name, hold in zip("ab", holds, strict=False):
        asks.append(asyncio.create_task(agent.ask("hi", session=name)))
        await hold.reached.wait()
    asks.append(asyncio.create_task(agent.ask("hi", session="c")))
    await asyncio.sleep(0)
    assert "working" in (await agent.ask("/status", session="c")).text
    assert not holds[2].reached.is_set()
    holds[1].release()
    holds[2].release()
    assert [(await ask).text for ask in asks[1:]] == ["b", "c"]
    holds[0].release()
    assert (await asks[0]).text == "a"


async def test_a_redelivery_has_no_second_effect_even_after_a_restart(make):
    model = ScriptedModel(default=echo)
    for duplicate in (False, True):
        async with make(model) as agent:
            for number, text in enumerate(["one", "/new", "two"]):
                receipt = await agent.bus.publish_inbound(said(text, message_id=str(number)))
                assert receipt.duplicate == duplicate
                await agent.settle()
            assert (await agent.status("test:room")).live_messages == 2
            assert len(await agent.bus.collect("test:room")) == (0 if duplicate else 3)


async def test_a_message_id_holds_only_within_its_chat(start):
    agent = await start(ScriptedModel(default=echo))
    await agent.bus.publish_inbound(said("one", chat="a", message_id="1"))
    assert not (await agent.bus.publish_inbound(said("one", chat="b", message_id="1"))).duplicate


async def test_a_system_message_runs_in_the_session_that_it_names(start):
    model = ScriptedModel("Hello.", "Your task is done.")
    agent = await start(model)
    async with serving(agent, Recorder("cli")) as channel:
        await agent.ask("hi", session="cli:test")
        await agent.bus.publish_inbound(InboundMessage("system", "subagent", "cli:test", "/new result"))
        await agent.settle()
    assert [(each.channel, each.chat_id, each.content) for each in channel.sent] == [
        ("cli", "test", "Your task is done.")
    ]
    assert model.requests[1].messages[-1].content.endswith("from subagent, not from the user] /new result")
    assert "Hello." in model.requests[1].text


async def test_a_system_message_is_answered_in_its_sessions_thread(start):
    agent = await start(ScriptedModel(default="OK."))
    await agent.bus.publish_inbound(said("hi", thread_id="9"))
    await agent.bus.publish_inbound(InboundMessage("system", "subagent", "test:room:9", "result"))
    await agent.settle()
    assert [(each.chat_id, each.thread_id) for each in await agent.bus.collect("test:room:9")] == [("room", "9")] * 2


async def busy_with_a_tool_step(start, **settings):
    held = Hold(call("noop"))
    model = ScriptedModel(held, default="OK.")
    agent = await start(model, tools=[noop], **settings)
    await agent.bus.publish_inbound(said("first", group=True))
    await held.reached.wait()
    return agent, model, held


async def test_the_senders_next_message_steers_the_turn(start):
    agent, model, held = await busy_with_a_tool_step(start)
    await agent.bus.publish_inbound(said("second", group=True))
    held.release()
    await agent.settle()
    assert [message.role for message in model.requests[1].messages[-2:]] == ["tool", "user"]
    assert model.requests[1].messages[-1].content.endswith("second")
    assert len(await agent.bus.collect("test:room")) == 1


@pytest.mark.parametrize(
    ("when_busy", "message", "awaited"),
    [
        ("queue", said("second", group=True), False),
        ("steer", said("second", sender="bob", group=True), False),
        ("steer", InboundMessage("system", "subagent", "test:room", "second"), False),
        ("steer", said("second", group=True), True),
    ],
)
async def test_other_messages_wait_for_a_turn_of_their_own(start, when_busy, message, awaited):
    agent, model, held = await busy_with_a_tool_step(start, agent={"when_busy": when_busy})
    await (agent.bus.request if awaited else agent.bus.publish_inbound)(message)
    held.release()
    await agent.settle()
    assert ["second" in request.text for request in model.requests] == [False, False, True]


async def test_steering_never_overtakes_another_message(start):
    agent, _, held = await busy_with_a_tool_step(start)
    await agent.bus.publish_inbound(said("second", sender="bob", group=True))
    await agent.bus.publish_inbound(said("third", group=True))
    held.release()
    await agent.settle()
    assert [text for role, text in await transcript(agent, "test:room") if role == "user"] == [
        "first",
        "second",
        "third",
    ]


async def test_a_direct_chat_belongs_to_its_first_person(start):
    agent = await start(ScriptedModel(default="OK."))
    await agent.ask("secret", session="s", person="ann")
    for text, group in [("hello", False), ("hello", True), ("/status", False)]:
        with pytest.raises(NotYourSessionError):
            await agent.ask(text, session="s", person="bob", group=group)


@pytest.mark.parametrize(
    ("message", "error"),
    [
        (said("é" * 500_001), MessageTooLargeError),
        (said(" \n"), MessageRefusedError),
        (said("hi", role="admin"), MessageRefusedError),
        (InboundMessage("system", "subagent", "no-channel", "hi"), MessageRefusedError),
    ],
)
async def test_a_refused_message_leaves_nothing(start, message, error):
    agent = await start(ScriptedModel())
    with pytest.raises(error):
        await agent.bus.publish_inbound(message)
    assert (await agent.sessions.health()).unanswered == 0
    assert await agent.sessions.overviews() == []


async def test_a_full_inbox_refuses_messages_but_not_priority_commands(start):
    agent = await start(ScriptedModel(default=Hold()), inbox={"max_waiting": 3, "max_waiting_per_session": 2})
    for chat, accepted in [("a", 2), ("b", 1)]:
        for _ in range(accepted):
            await agent.bus.publish_inbound(said("hi", chat=chat, role="owner"))
        with pytest.raises(InboxFullError):
            await agent.bus.publish_inbound(said("hi", chat=chat, role="owner"))
    assert (await agent.ask("/stop", session="test:a", person="ann")).text.startswith("Stopped")


async def test_nul_bytes_and_lone_surrogates_break_nothing(start):
    async def odd() -> str:
        return "t\0\udc80"

    agent = await start(ScriptedModel(call("odd"), default="r\0\ud800"), tools=[odd])
    assert (await agent.ask("😀 你好 \0 \ud83d", session="a\0")).text == "r��"
    await agent.ask("other", session="a\ud800")
    assert [text for _, text in await transcript(agent, "app:a\0")] == ["😀 你好 � �", "", "t��", "r��"]


class Flaky(Recorder):
    down = frozenset()

    async def send(self, message):
        if message.chat_id in self.down:
            raise ConnectionError
        await super().send(message)


async def test_a_failing_chat_is_retried_in_order_and_holds_up_no_other(start, clock):
    agent = await start(ScriptedModel())
    async with serving(agent, Flaky()) as channel:
        channel.down = {"a"}
        for chat, text in [("a", "a1"), ("a", "a2"), ("b", "b1")]:
            await agent.bus.publish_outbound(OutboundMessage("test", chat, text))
        await agent.settle()
        channel.down = set()
        await agent.settle()
        assert channel.texts == ["b1"]
        clock.advance(1)
        await agent.settle()
    assert channel.texts == ["b1", "a1", "a2"]


async def test_an_undelivered_reply_survives_a_restart_and_expires_after_a_week(make, clock):
    async with make(ScriptedModel(default=echo)) as agent:
        await agent.bus.publish_inbound(said("old", chat="a"))
        await agent.settle()
        clock.advance(days=6)
        await agent.bus.publish_inbound(said("new", chat="b"))
        await agent.settle()
        clock.advance(days=2)
        await agent.settle()
    async with make(ScriptedModel()) as agent, serving(agent, Recorder()) as channel:
        await agent.settle()
    assert channel.texts == ["re: new"]


async def test_the_reply_to_a_caller_who_left_goes_to_the_outbox(start):
    held = Hold("Late.")
    agent = await start(ScriptedModel(held))
    ask = asyncio.create_task(agent.ask("hi"))
    await held.reached.wait()
    ask.cancel()
    await until(ask.done)
    held.release()
    await agent.settle()
    assert [each.content for each in await agent.bus.collect("app:default")] == ["Late."]


async def test_shutdown_refuses_new_messages_and_answers_the_stored_ones(start):
    held, channel = Hold("First."), Recorder()
    agent = await start(ScriptedModel(held, "Second."))
    served = asyncio.create_task(agent.serve(channel))
    for text in ("one", "two"):
        await agent.bus.publish_inbound(said(text))
    await held.reached.wait()
    agent.shutdown()
    await until(lambda: not agent.bus.accepting)
    with pytest.raises(NotRunningError):
        await agent.bus.publish_inbound(said("three"))
    held.release()
    await served
    assert channel.texts == ["First.", "Second."]
