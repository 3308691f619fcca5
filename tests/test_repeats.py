"""A request that is repeated with its key after the model has failed."""

import asyncio

import openai
import pytest

from agentloop import InboundMessage, Outcome
from agentloop.errors import ModelError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import echo, results, said, transcript
from tests.test_http import serve  # noqa: F401

DOWN = ModelError("The model is down.")


@pytest.fixture
def payments():
    return []


@pytest.fixture
def pay(payments):
    def pay() -> str:
        """Pay the bill."""
        payments.append(1)
        return "PAID-MARKER"

    return pay


async def request(agent, text="Pay", key="k", **options):
    with await agent.bus.request(said(text, message_id=key, role="owner", **options)) as exchange:
        return await exchange.reply()


@pytest.mark.parametrize("session", ["s", None])
async def test_the_turn_goes_on_from_where_it_failed(serve, pay, payments, session):  # noqa: F811
    model = ScriptedModel(DOWN, call("pay"), DOWN, DOWN, "Paid.")
    agent, api = await serve(model, {"role": "owner"}, tools=[pay])
    for _ in range(3):
        with pytest.raises(openai.InternalServerError) as failure:
            await api.ask("Pay", session, key="k")
        assert (failure.value.status_code, failure.value.response.headers.get("x-should-retry")) == (502, None)
    assert [await api.streamed("Pay", session, key="k"), await api.ask("Pay", session, key="k")] == ["Paid."] * 2
    assert [each.role for each in model.requests[-1].messages] == ["system", "user", "assistant", "tool"]
    assert (results(model.requests[-1]), payments, len(model.requests)) == (["PAID-MARKER"], [1], 5)
    if session:
        assert [role for role, _ in await transcript(agent, "http:s")] == ["user", "assistant", "tool", "assistant"]


async def test_repeats_that_arrive_together_share_one_try(start):
    agent = await start(model := ScriptedModel(DOWN, held := Hold("Done.")))
    await request(agent)
    repeats = asyncio.gather(*(request(agent) for _ in range(3)))
    await held.reached.wait()
    held.release()
    assert ([each.text for each in await repeats], len(model.requests)) == (["Done."] * 3, 2)


async def test_after_later_turns_a_message_that_caused_nothing_moves_to_the_end(start):
    agent = await start(ScriptedModel(DOWN, default=echo))
    await request(agent, "one")
    await request(agent, "two", key="other")
    assert (await request(agent, "one")).text == "re: one"
    assert [text for _, text in await transcript(agent, "test:room")] == ["two", "re: two", "one", "re: one"]


async def test_after_later_turns_one_that_ran_a_tool_keeps_its_failure(start, pay, payments):
    agent = await start(ScriptedModel(call("pay"), DOWN, default=echo), tools=[pay])
    await request(agent)
    await request(agent, "two", key="other")
    assert ((await request(agent)).outcome, payments) == (Outcome.MODEL_FAILED, [1])


async def test_a_turn_that_retry_has_answered_is_not_run_again(start):
    agent = await start(model := ScriptedModel(DOWN, default=echo))
    await request(agent)
    await request(agent, "/retry", key=None)
    await request(agent)
    assert len(model.requests) == 2


async def test_a_redelivery_by_a_channel_still_has_no_effect(start):
    agent = await start(model := ScriptedModel(DOWN, default=echo))
    await request(agent)
    assert (await agent.bus.publish_inbound(said("Pay", message_id="k"))).duplicate
    await agent.settle()
    assert len(model.requests) == 1


async def test_a_daily_limit_is_not_replayed_on_the_next_day(start, clock):
    agent = await start(ScriptedModel(default=echo), limits={"daily_tokens_per_person": 1})
    await request(agent, "one", key=None)
    assert (await request(agent, "two")).outcome == Outcome.OVER_LIMIT
    clock.advance(86_400)
    assert (await request(agent, "two")).text == "re: two"
    assert [text for _, text in await transcript(agent, "test:room")] == ["one", "re: one", "two", "re: two"]


async def test_erasure_reaches_what_a_failed_turn_with_no_session_kept(start, pay, stored_bytes):
    agent = await start(ScriptedModel(call("pay"), DOWN), tools=[pay])
    message = InboundMessage("test", "ann", "once", "Pay", message_id="k", role="owner", history=[])
    with await agent.bus.request(message) as exchange:
        await exchange.reply()
    assert b"PAID-MARKER" in stored_bytes()
    await agent.memory.erase("test:ann")
    assert b"PAID-MARKER" not in stored_bytes()
