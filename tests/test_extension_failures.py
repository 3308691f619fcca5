"""Guards and wrappers that raise, return nothing or hang."""

import asyncio

import anyio
import pytest

from agentloop import Outcome
from agentloop.errors import MessageRefusedError, ToolError, TurnError
from agentloop.testing import ScriptedModel, call
from tests.support import echo, until, use
from tests.test_extensions import RAW, having, look


async def raises(*_):
    raise ValueError(f"no {RAW}")


async def returns_none(*_):
    return None


class Hang:
    def __init__(self):
        self.reached = asyncio.Event()

    async def forever(self, *_):
        self.reached.set()
        await anyio.sleep_forever()


@pytest.mark.parametrize("fault", [raises, returns_none])
async def test_a_guard_that_fails_stops_the_message(start, stored_bytes, logs, fault):
    agent = await start(model := ScriptedModel(), extensions=[having(on_message=fault)])
    with pytest.raises(MessageRefusedError, match="a check on it failed") as refusal:
        await agent.ask(f"a {RAW}")
    assert RAW not in f"{refusal.value}{logs}{stored_bytes()}" and not model.requests
    assert any("A check on a message failed" in line for line in logs)


async def test_a_guard_that_hangs_holds_up_only_its_chat_and_not_for_ever(start, clock):
    hang = Hang()

    async def guard(ctx, text):
        return await hang.forever() if text == "slow" else text

    agent = await start(ScriptedModel(default=echo), extensions=[having(on_message=guard)])
    slow = asyncio.create_task(agent.ask("slow"))
    await hang.reached.wait()
    behind = asyncio.create_task(agent.ask("behind"))
    assert (await agent.ask("beside", session="other")).text == "re: beside"
    assert (await agent.ask("/status")).outcome == Outcome.COMMAND and not behind.done()
    clock.advance(30)
    with pytest.raises(MessageRefusedError, match="TimeoutError"):
        await slow
    assert (await behind).text == "re: behind"


@pytest.mark.parametrize("fault", [raises, returns_none])
async def test_a_tool_wrapper_that_fails_leaves_no_result(start, stored_bytes, fault):
    async def check(ctx, call, proceed):
        return await fault(await proceed(call))

    agent = await start(model := ScriptedModel(), tools=[look], extensions=[having(wrap_tool_call=check)])
    assert (await use(agent, model, call("look")))[0].startswith("Error: a check on look failed")
    assert RAW.encode() not in stored_bytes()


async def test_a_tool_wrapper_can_refuse_a_call_in_its_own_words(start):
    async def refuse(ctx, call, proceed):
        raise ToolError("not today.")

    agent = await start(model := ScriptedModel(), tools=[look], extensions=[having(wrap_tool_call=refuse)])
    assert await use(agent, model, call("look")) == ["Error: not today."]


@pytest.mark.parametrize("fault", [raises, returns_none])
async def test_a_model_wrapper_that_fails_ends_the_turn_and_spares_the_next(start, stored_bytes, fault):
    async def check(ctx, request, proceed):
        response = await proceed(request)
        return await fault() if "forbidden" in request.text else response

    agent = await start(ScriptedModel(RAW, "OK."), extensions=[having(wrap_model_call=check)])
    with pytest.raises(TurnError, match="stopped by"):
        await agent.ask("forbidden")
    assert (await agent.ask("hi")).text == "OK."
    assert RAW.encode() not in stored_bytes()


@pytest.mark.parametrize("method", ["wrap_model_call", "wrap_tool_call"])
async def test_a_wrapper_that_hangs_can_be_stopped(start, method):
    hang = Hang()
    agent = await start(ScriptedModel(call("look")), tools=[look], extensions=[having(**{method: hang.forever})])
    turn = asyncio.create_task(agent.ask("hi"))
    await hang.reached.wait()
    await agent.ask("/stop")
    assert (await turn).outcome == Outcome.STOPPED


async def test_other_methods_that_raise_are_logged_and_harm_nothing(start, logs):
    methods = dict.fromkeys(("run", "tick", "add_to_prompt", "add_to_status"), raises)
    agent = await start(ScriptedModel("OK."), extensions=[having(name="faulty", **methods)])
    assert (await agent.ask("hi")).text == "OK."
    assert "app:default" in (await agent.ask("/status")).text
    await agent.settle()
    assert sum("extension faulty failed: ValueError" in line for line in logs) == 4


@pytest.mark.parametrize(("method", "text"), [("add_to_prompt", "hi"), ("add_to_status", "/status")])
async def test_an_addition_that_hangs_is_left_out(start, clock, method, text):
    hang = Hang()
    agent = await start(ScriptedModel("OK."), extensions=[having(**{method: hang.forever})])
    asking = asyncio.create_task(agent.ask(text))
    await hang.reached.wait()
    clock.advance(30)
    assert not (await asking).outcome.is_error


async def test_a_tick_that_hangs_is_given_up(start, clock, logs):
    hang, faults = Hang(), []

    async def tick():
        await (faults.pop() if faults else returns_none)()

    agent = await start(ScriptedModel(), extensions=[having(tick=tick)])
    faults.append(hang.forever)
    settling = asyncio.create_task(agent.settle())
    await hang.reached.wait()
    clock.advance(30)
    await settling
    await until(lambda: any("A tick of the extension" in line for line in logs))
