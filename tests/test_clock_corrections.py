"""The clock runs a day fast or a year slow, and is then corrected."""

import pytest

from agentloop import LLMResponse, OutboundMessage, Usage
from agentloop.bus import chats
from agentloop.errors import DailyLimitError, ModelError, RateLimitError
from agentloop.platform import pairing
from agentloop.sessions.session import Address
from agentloop.testing import ScriptedModel, call
from tests.support import Recorder, results, said, serving, until, use


async def after(agent, clock, **time):
    clock.advance(**time)
    await agent.settle()


async def test_a_member_is_not_refused_for_a_day(start, clock):
    agent = await start(ScriptedModel(default="Ok."), limits={"messages_per_minute": 1})
    clock.advance(days=1)
    await agent.ask("Hi")
    clock.advance(days=-1)
    assert (await agent.ask("Hi")).text == "Ok."
    with pytest.raises(RateLimitError, match="resets in 60 seconds"):
        await agent.ask("Hi")


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("when", [{"every_minutes": 1}, {"cron": "* * * * *", "timezone": "UTC"}], ids=str)
async def test_a_schedule_goes_on_and_a_reminder_keeps_its_date(make, clock, when, restart):
    async def goes_on(agent):
        await agent.settle()
        await agent.bus.collect("app:default")
        await after(agent, clock, minutes=1)
        assert len(await agent.bus.collect("app:default")) == 1
        assert "once, Mon 2026-01-12 09:00 UTC" in (await agent.ask("/schedule")).text

    later = call("schedule", prompt="Later", at="2026-01-12T09:00", timezone="UTC")
    async with make(model := ScriptedModel(default="Ping."), policy={}) as agent:
        await use(agent, model, call("schedule", prompt="Check", **when), later)
        await after(agent, clock, days=1)
        if not restart:
            clock.advance(days=-1)
            await goes_on(agent)
            return
    clock.advance(days=-1)
    async with make(model, policy={}) as agent:
        await goes_on(agent)


async def test_what_was_spent_before_and_meanwhile_counts_for_today_only(start, clock):
    model = ScriptedModel(default=LLMResponse("Ok.", usage=Usage(600, 0)))
    agent = await start(model, limits={"daily_tokens_per_person": 1000})
    for days in (1, -1):
        await agent.ask("Hi")
        await after(agent, clock, days=days)
    with pytest.raises(DailyLimitError):
        await agent.ask("Hi")
    await after(agent, clock, days=1)
    assert [(await agent.ask("Hi")).text for _ in range(2)] == ["Ok.", "Ok."]


async def test_a_failed_delivery_to_a_paused_chat_is_tried_again(start, clock):
    class Flaky(Recorder):
        async def send(self, message):
            self.sent.append(message)
            if len(self.sent) == 1:
                raise OSError("down")

    agent = await start(ScriptedModel())
    async with serving(agent, Flaky()) as channel:
        clock.advance(days=1)
        await agent.bus.publish_outbound(OutboundMessage("test", "room", "Hi"))
        await agent.settle()
        await agent._engine.db.write(chats.pause, Address("test", "room"), clock.now() + 30)
        await after(agent, clock, days=-1)
    assert channel.texts == ["Hi", "Hi"]


async def test_a_pairing_code_still_lasts_an_hour(make, clock):
    async with make(ScriptedModel()) as agent:
        await agent._engine.db.write(pairing.greeting, said("Hi"), clock.now() + 86_400)
    async with make(ScriptedModel()) as agent:
        (request,) = await agent._engine.db.read(pairing.waiting, clock.now())
    assert request.expires_at == clock.now() + 3600


@pytest.mark.parametrize("approved", [True, False])
async def test_an_approval_can_be_given_and_still_times_out(start, clock, approved):
    def pay() -> str:
        """Pay."""
        return "paid"

    model = ScriptedModel(call("pay"), "Done.")
    agent = await start(model, tools=[pay], policy={"owner": {"pay": "ask"}})
    clock.advance(days=1)
    await agent.bus.publish_inbound(said("Pay", role="owner"))
    await until(lambda: agent.bus.collect("test:room"))
    await agent.tick()
    clock.advance(days=-1)
    await agent.tick()
    if approved:
        await agent.bus.publish_inbound(said("/approve", role="owner"))
    await after(agent, clock, minutes=0 if approved else 10)
    assert ("paid" if approved else "timed out") in results(model.requests[-1])[0]


@pytest.mark.parametrize("failed_before", [False, True])
async def test_an_idle_chat_is_summarised_and_a_failed_summary_is_tried_again(start, clock, failed_before):
    helper = ScriptedModel(*[ModelError("down")] * failed_before, default="They said hello.")
    agent = await start(ScriptedModel(default="Ok."), helper_model=helper, session_ttl_minutes=15)
    clock.advance(days=1)
    await agent.ask("Hi")
    await after(agent, clock, minutes=15 * failed_before)
    assert len(helper.requests) == failed_before
    await after(agent, clock, days=-1)
    await after(agent, clock, minutes=1 if failed_before else 15)
    assert len(helper.requests) == failed_before + 1


async def test_facts_are_still_captured(start, clock):
    helper = ScriptedModel(default="[]")
    agent = await start(ScriptedModel(default="Ok."), helper_model=helper)
    clock.advance(days=1)
    await agent.ask("I prefer tabs")
    await agent.settle()
    await after(agent, clock, days=-1)
    assert ["prefer tabs" in each.text for each in helper.requests] == [True]
    await agent.ask("I prefer green tea")
    await agent.settle()
    await after(agent, clock, minutes=1)
    assert "green tea" in helper.requests[-1].text


@pytest.mark.parametrize("restart", [False, True])
async def test_a_start_with_a_slow_clock_leaves_no_trace(make, clock, restart):
    async def state(agent):
        await agent.settle()
        activity = await agent._engine.db.read(lambda tx: tx.value("SELECT MAX(last_active) FROM sessions"))
        with pytest.raises(DailyLimitError):
            await agent.ask("Hi", session="other", person="ann")
        days = await agent.sessions.usage("day")
        return days, activity, (await agent.ask("/schedule")).text, len(helper.requests)

    model, helper = ScriptedModel(default=LLMResponse("Ok.", usage=Usage(600, 0))), ScriptedModel(default="Hello.")
    options = {"limits": {"daily_tokens_per_person": 1000}, "policy": {}, "memory": {"capture": "off"}}
    options |= {"helper_model": helper, "session_ttl_minutes": 15}
    async with make(model, **options) as agent:
        await agent.ask("Hi", person="bob", session="old")
        await after(agent, clock, days=1)
        await use(agent, model, call("schedule", prompt="Pay", every_minutes=7 * 24 * 60))
        for _ in range(2):
            await agent.ask("Hi", session="other", person="ann")
        before = await state(agent)
    clock.advance(days=-365)
    async with make(model, **options) as agent:
        await agent.settle()
        if not restart:
            clock.advance(days=365)
            assert await state(agent) == before
            return
    clock.advance(days=365)
    async with make(model, **options) as agent:
        assert await state(agent) == before


async def test_an_approval_outlasts_a_slow_clock(start, clock):
    def pay() -> str:
        """Pay."""
        return "paid"

    agent = await start(model := ScriptedModel(call("pay"), "Done."), tools=[pay], policy={"owner": {"pay": "ask"}})
    await agent.bus.publish_inbound(said("Pay", role="owner"))
    await until(lambda: agent.bus.collect("test:room"))
    for days in (-365, 365):
        clock.advance(days=days)
        await agent.tick()
    await agent.bus.publish_inbound(said("/approve", role="owner"))
    await agent.settle()
    assert results(model.requests[-1]) == ["paid"]
