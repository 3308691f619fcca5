import asyncio

import pytest

from agentloop import LLMResponse, Usage
from agentloop.errors import DailyLimitError, InboxFullError, RateLimitError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import Recorder, said, serving, until


def costing(text="Ok.", tokens=600, cost=None, calls=()):
    return LLMResponse(text, tuple(calls), usage=Usage(tokens, 0, cost=cost))


async def test_messages_are_limited_per_person_but_not_owners_or_priority_commands(make, clock):
    settings = {"limits": {"messages_per_minute": 2}}
    async with make(model := ScriptedModel(default="Ok."), **settings) as agent:
        for session in "ab":
            await agent.ask("Hi", session=session, person="ann")
        for _ in range(3):
            await agent.ask("Hi", session="o", role="owner")
    clock.advance(20)
    async with make(model, **settings) as agent:
        with pytest.raises(RateLimitError, match="resets in 40 seconds"):
            await agent.ask("Hi", session="c", person="ann")
        assert (await agent.ask("/stop", session="a", person="ann")).text.startswith("No active")
        clock.advance(40)
        await agent.ask("Hi", session="c", person="ann")
    assert len(model.requests) == 6


async def test_a_redelivery_is_not_counted(start):
    agent = await start(ScriptedModel(default="Ok."), limits={"messages_per_minute": 2})
    for number in (1, 1, 1, 2, 2):
        await agent.bus.publish_inbound(said("Hi", message_id=str(number)))
    with pytest.raises(RateLimitError):
        await agent.bus.publish_inbound(said("Hi", message_id="3"))


@pytest.mark.parametrize(
    ("limit", "others_too"),
    [({"daily_tokens_per_person": 1000}, False), ({"daily_usd_per_person": 1}, False), ({"daily_usd": 1}, True)],
)
async def test_a_daily_limit_stops_calls_until_midnight(make, clock, limit, others_too):
    model = ScriptedModel(default=costing(cost=0.6))
    async with make(model, limits=limit) as agent:
        for session in "ab":
            await agent.ask("Hi", session=session, person="ann")
    async with make(model, limits=limit) as agent:
        with pytest.raises(DailyLimitError, match="resets at 00:00 UTC, in 15 h 0 min"):
            await agent.ask("REFUSED", session="a", person="ann")
        assert len(model.requests) == 2
        other = await asyncio.gather(agent.ask("Hi", session="bo"), return_exceptions=True)
        assert isinstance(other[0], DailyLimitError) == others_too
        clock.advance(hours=15)
        await agent.ask("Hi", session="a", person="ann")
    assert "REFUSED" not in model.requests[-1].text


async def test_a_limit_ends_a_turn_between_steps_and_holds_for_its_subagent(start):
    model = ScriptedModel(default=costing("", 2000, calls=[call("spawn", task="Dig")]))
    agent = await start(model, limits={"daily_tokens_per_person": 1000}, policy={})
    async with serving(agent, Recorder()) as channel:
        await agent.bus.publish_inbound(said("Go"))
        await agent.settle()
    assert len(model.requests) == 1
    assert len(channel.texts) == 2 and all("daily limit" in text for text in channel.texts)


async def test_a_schedule_over_the_limit_says_so_once_and_resumes_the_next_day(start, clock):
    model = ScriptedModel(call("schedule", prompt="Ping", every_minutes=10), costing("Set.", 5000), default="Pong.")
    agent = await start(model, limits={"daily_tokens_per_person": 5000}, policy={})
    async with serving(agent, Recorder()) as channel:
        await agent.bus.publish_inbound(said("Go"))
        for minutes in (0, 10, 10, 10, 15 * 60):
            clock.advance(minutes=minutes)
            await agent.settle()
    assert len(channel.texts) == 3 and "daily limit" in channel.texts[1] and channel.texts[2] == "Pong."


async def test_a_summary_counts_and_waits_for_the_limit_to_reset(start, clock):
    helper = ScriptedModel(default=costing("The gist."))
    settings = {"helper_model": helper, "session_ttl_minutes": 1, "limits": {"daily_tokens_per_person": 1500}}
    agent = await start(ScriptedModel(default=costing()), **settings)
    for _ in range(2):
        await agent.ask("Hello")
        clock.advance(minutes=2)
        await agent.settle()
    assert len(helper.requests) == 1
    clock.advance(hours=15)
    await agent.settle()
    assert [each.kind for each in (await agent.sessions.read("app:default")).summaries] == ["summary", "summary"]


async def test_a_free_place_goes_to_whoever_holds_fewest(start):
    holds = [Hold() for _ in range(3)]
    model = ScriptedModel(*holds, default="Ok.")
    agent = await start(model, agent={"max_concurrent_turns": 2})
    for number in range(20):
        await agent.bus.publish_inbound(said("Flood", sender="mal", chat=f"chat{number}"))
    await agent.bus.publish_inbound(said("Modest", sender="ann"))
    await agent.tick()
    await until(holds[1].reached.is_set)
    holds[0].release()
    await holds[2].reached.wait()
    assert model.requests[2].text.endswith("Modest")


async def test_one_member_cannot_fill_a_groups_inbox(start):
    agent = await start(ScriptedModel(default=Hold()), inbox={"max_waiting_per_session": 4})
    for _ in range(2):
        await agent.bus.publish_inbound(said("Flood", sender="mal", group=True))
    with pytest.raises(InboxFullError, match="of your messages"):
        await agent.bus.publish_inbound(said("Flood", sender="mal", group=True))
    assert not (await agent.bus.publish_inbound(said("Hi", sender="ann", group=True))).duplicate


async def test_compacting_a_group_is_charged_to_whoever_asks(start):
    helper = ScriptedModel(default=costing("The gist."))
    agent = await start(ScriptedModel(default=costing()), helper_model=helper, limits={"daily_tokens_per_person": 1000})
    for text in ("Hi", "/compact"):
        await agent.ask(text, person="ann", group=True)
    await agent.ask("Hi", person="bo", group=True)
    assert "daily limit" in (await agent.ask("/compact", person="ann", group=True)).text
    assert len(helper.requests) == 1


@pytest.mark.parametrize("limits", [{"messages_per_minute": 2}, {"daily_tokens_per_person": 150}])
async def test_an_erasure_keeps_the_count_and_no_readable_id(start, stored_bytes, limits):
    agent = await start(ScriptedModel(default=LLMResponse("OK.", usage=Usage(90, 10))), limits=limits)
    for _ in range(2):
        await agent.ask("Hello", person="zq1ann")
        await agent.memory.erase("app:zq1ann")
        assert b"zq1ann" not in stored_bytes()
    with pytest.raises((RateLimitError, DailyLimitError)):
        await agent.ask("Hello", person="zq1ann")
