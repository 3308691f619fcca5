"""A program lists, watches and decides requests for approval."""

import asyncio

import pytest

from agentloop import ApprovalRequested
from agentloop.errors import NotFoundError
from agentloop.testing import ScriptedModel, call
from tests.support import results, said, until

OPTIONS = {"policy": {role: {"refund": "ask"} for role in ("owner", "member")}, "helper_model": "off"}
WAIT = {"agent": {"approval_unattended": "wait"}, **OPTIONS}


async def refund(amount: int, note: str = "") -> str:
    return f"Refunded {amount}."


def report(request):
    return results(request)[-1]


async def test_a_stream_names_the_request_and_a_watcher_sees_each_once(start):
    note = "two\nlines \u202e```"
    model = ScriptedModel(call("refund", amount=5, note=note), report, call("refund", amount=900), report)
    agent, seen = await start(model, tools=[refund], **WAIT), []
    watching = agent.approvals.watch()
    async for event in agent.stream("Refund me", session="ann"):
        if isinstance(event, ApprovalRequested):
            seen.append(request := await anext(watching))
            assert (request.id, request.call_id, request.tool) == (event.id, event.call_id, event.name)
            assert (request.session, request.person) == ("app:ann", "app:ann")
            assert request.arguments == {"amount": 5, "note": note}
            assert await agent.admin.approvals.pending() == [request]
            assert "owner" in (await agent.ask(f"/approve {request.id}", session="ann")).text
            await agent.approvals.approve(request.id)
    assert event.text == "Refunded 5."
    with pytest.raises(NotFoundError):
        await agent.approvals.deny(seen[0].id)

    asking = asyncio.create_task(agent.ask("More", session="ann"))
    await agent.approvals.deny((await anext(watching)).id, "That is over the limit.")
    assert (await asking).text.endswith("denied by an owner. That is over the limit.")
    assert await agent.approvals.pending() == []
    await watching.aclose()


async def test_a_request_outlives_a_restart_and_another_runtime_answers_it(make):
    model = ScriptedModel(call("refund", amount=5), report)
    async with make(model, tools=[refund], **WAIT) as agent:
        await agent.bus.publish_inbound(said("Refund me"))
        (request,) = await until(agent.approvals.pending)
    async with make(model, tools=[refund], **WAIT) as agent, make(model, tools=[refund], **WAIT) as other:
        assert await other.approvals.pending() == [request]
        await other.approvals.approve(request.id)
        assert [each.content for each in await until(lambda: agent.bus.collect("test:room"))] == ["Refunded 5."]
    assert len(model.requests) == 2


@pytest.mark.parametrize(("setting", "role"), [("deny", "owner"), ("deny", "member"), (None, "member")])
async def test_a_call_that_nobody_would_answer_is_denied_at_once(start, setting, role):
    model = ScriptedModel(call("refund", amount=5), report)
    agent = await start(model, tools=[refund], agent={"approval_unattended": setting}, **OPTIONS)
    assert "none can answer here" in (await agent.ask("Refund me", role=role)).text


async def test_unset_an_owners_call_waits_until_it_expires(start, clock):
    agent = await start(ScriptedModel(call("refund", amount=5), report), tools=[refund], **OPTIONS)
    asking = asyncio.create_task(agent.ask("Refund me", role="owner"))
    (request,) = await until(agent.approvals.pending)
    clock.advance(minutes=11)
    assert "timed out" in (await asking).text
    with pytest.raises(NotFoundError):
        await agent.approvals.approve(request.id)
