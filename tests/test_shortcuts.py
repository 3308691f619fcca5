"""What saves a busy process work must not change what it does."""

import asyncio
from dataclasses import replace

import pytest

from agentloop import Extension, TextDelta, ToolSpec
from agentloop.bus import inbox
from agentloop.errors import NotYourSessionError
from agentloop.testing import Hold, ScriptedModel
from tests.support import echo, events, said, transcript, until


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


@pytest.mark.sqlite_only
async def test_a_message_with_nothing_to_wait_for_is_stored_and_started_by_one_write(start, monkeypatch):
    agent = await start(ScriptedModel(hold := Hold(), default="Hello."))
    db, writes = agent._engine.db, []
    write_in = db.write_in
    monkeypatch.setattr(db, "write_in", lambda scope, *rest: writes.append(scope) or write_in(scope, *rest))
    asked = asyncio.create_task(agent.ask("Hi"))
    await hold.reached.wait()
    assert len(writes) == 1
    hold.release()
    await asked


async def test_a_message_is_kept_though_starting_its_turn_fails(start):
    agent, faults = await start(ScriptedModel(default=echo)), [RuntimeError("Not now.")]

    def fail_once(tx, starting):
        if faults:
            raise faults.pop()

    agent._engine.db.triggers.add(inbox.Starting, fail_once, is_local=True)
    assert (await agent.ask("Hi")).text == "re: Hi"
    assert not faults
    assert await transcript(agent, "app:default") == [("user", "Hi"), ("assistant", "re: Hi")]


async def test_a_refused_or_repeated_message_gives_back_the_slot_that_was_kept_for_it(start):
    agent = await start(ScriptedModel(default=echo), agent={"max_concurrent_turns": 1})
    await agent.ask("Mine", person="ann", message_id="first")
    await agent.settle()
    assert (await agent.ask("Mine", person="ann", message_id="first")).text == "re: Mine"
    with pytest.raises(NotYourSessionError):
        await agent.ask("Let me in", person="bob")
    assert (await agent.ask("Hi", session="other")).text == "re: Hi"
    assert (await agent.ask("Again", person="ann")).text == "re: Again"


async def test_a_turn_that_cancels_its_own_task_ends_no_other(start):
    class Careless(Extension):
        async def wrap_model_call(self, ctx, request, proceed):
            if ctx.text == "Cancel":
                asyncio.current_task().cancel()
                cancelled.set()
            return await proceed(request)

    cancelled, hold = asyncio.Event(), Hold("Done.")
    agent = await start(ScriptedModel(hold, default=echo), extensions=[Careless()])
    other = asyncio.create_task(agent.ask("Wait", session="other"))
    await hold.reached.wait()
    await agent.bus.publish_inbound(said("Cancel"))
    await cancelled.wait()
    assert (await agent.ask("Hi")).text == "re: Hi"
    hold.release()
    assert (await other).text == "Done."
