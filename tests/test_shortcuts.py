"""What saves a busy process work must not change what it does."""

import asyncio
from dataclasses import replace

import pytest

from agentloop import Extension, TextDelta, ToolSpec
from agentloop.testing import Hold, ScriptedModel
from tests.support import events, until


async def test_a_burst_of_events_is_shown_whole_in_few_pieces(start, model_server):
    words = [f"word{number} " for number in range(200)]
    burst = events(*({"content": word} for word in words))
    server = await model_server(replace(burst, pieces=[b"".join(burst.pieces)]))
    agent = await start(server.settings)
    shown = [event.text async for event in agent.stream("Hi") if isinstance(event, TextDelta)]
    assert "".join(shown) == "".join(words)
    assert len(shown) < 10


async def test_a_schema_that_is_changed_in_place_is_sent_as_it_is_now(start, model_server):
    spec = ToolSpec("pick", "Picks.", {"properties": {"name": {"enum": []}}})

    class Choices(Extension):
        async def wrap_model_call(self, ctx, request, proceed):
            spec.parameters["properties"]["name"] = {"enum": [ctx.text]}
            return await proceed(replace(request, tools=[spec]))

    server = await model_server(default="OK.")
    agent = await start(server.settings, extensions=[Choices()])
    for name in ("ann", "bob"):
        await agent.ask(name)
        assert server.bodies[-1]["tools"][0]["function"]["parameters"]["properties"]["name"] == {"enum": [name]}


@pytest.mark.sqlite_only
async def test_a_rush_of_turns_that_never_ends_only_delays_extraction(start, clock):
    hold, helper = Hold(), ScriptedModel(default="[]")
    model = ScriptedModel(default=lambda request: hold if "Wait" in request.messages[-1].content else "Noted.")
    agent = await start(model, helper_model=helper)
    rush = asyncio.gather(*(agent.ask("Wait", session=f"rush-{each}", person=f"p{each}") for each in range(20)))
    await until(lambda: len(model.requests) == 20)
    await agent.ask("Remember that my dog is called Biscuit.")
    for _ in range(25):
        clock.advance(10)
        await agent.settle(turns=False)
    assert "Biscuit" in helper.requests[0].text
    hold.release()
    await rush
