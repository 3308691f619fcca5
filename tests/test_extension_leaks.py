"""Ways in which text could get past a guard, or an extension could harm the runtime, by the side door."""

import asyncio

import pytest

from agentloop import Extension, File, TextDelta
from agentloop.errors import MessageRefusedError, TurnError
from agentloop.testing import ScriptedModel, call
from tests.platforms import PNG
from tests.support import bytes_under, results, said, until


async def await_cancelled():
    task = asyncio.create_task(asyncio.sleep(9))
    task.cancel()
    await task


@pytest.mark.parametrize("method", ["on_message", "add_to_prompt", "wrap_model_call", "tick", "turn_ended", "run"])
async def test_awaiting_a_cancelled_task_is_a_failure_like_any_other(start, logs, method):
    async def once(self, *arguments):
        if not calls:
            calls.append(method)
            await await_cancelled()
        return await getattr(Extension, method)(self, *arguments)

    calls = []
    agent = await start(ScriptedModel(default="OK."), extensions=[type("Odd", (Extension,), {method: once})()])
    if method in ("on_message", "wrap_model_call"):
        with pytest.raises((MessageRefusedError, TurnError), match="RuntimeError"):
            await agent.ask("One")
    assert (await agent.ask("Two")).text == "OK."
    await agent.settle()
    assert calls and sum("RuntimeError" in line for line in logs) == 1


async def test_a_turn_that_a_wrapper_refused_cannot_be_recalled(start):
    class Guard(Extension):
        async def wrap_model_call(self, ctx, request, proceed):
            if "bluebird" in ctx.text:
                raise MessageRefusedError("No.")
            return await proceed(request)

    model = ScriptedModel([call("recall", query="codename"), call("recall", handle="m1")], "Nothing.")
    agent = await start(model, extensions=[Guard()], policy={}, helper_model="off")
    with pytest.raises(TurnError):
        await agent.ask("My codename is bluebird")
    await agent.settle()
    await agent.ask("Which codename?")
    assert len(results(model.requests[-1])) == 2 and "bluebird" not in model.requests[-1].text


@pytest.mark.parametrize(("change", "images"), [(lambda text: "[withheld]", 0), (lambda text: f"{text} Checked.", 1)])
async def test_a_file_goes_with_the_line_that_stands_for_it(start, change, images):
    async def screenshot() -> File:
        """Take one."""
        return File("shot.png", PNG)

    class Guard(Extension):
        async def wrap_tool_call(self, ctx, call, proceed):
            return change(await proceed(call))

    model = ScriptedModel(call("screenshot"), "Seen.")
    model.has_vision = True
    await (await start(model, tools=[screenshot], extensions=[Guard()])).ask("Look")
    assert len(model.requests[-1].images) == images


async def test_a_request_for_approval_ends_when_a_wrapper_gives_up_the_wait(start):
    async def refund() -> str:
        """Refund."""

    class Impatient(Extension):
        async def wrap_tool_call(self, ctx, call, proceed):
            waiting = asyncio.create_task(proceed(call))
            await until(agent.approvals.pending)
            waiting.cancel()
            return "Too slow."

        async def wrap_model_call(self, ctx, request, proceed):
            still_open.extend(await agent.approvals.pending())
            return await proceed(request)

    still_open, model = [], ScriptedModel(call("refund"), "Sorry.")
    agent = await start(model, tools=[refund], extensions=[Impatient()], policy={"owner": {"refund": "ask"}})
    await agent.ask("Refund", role="owner")
    assert (results(model.requests[-1]), still_open) == (["Too slow."], [])


@pytest.mark.sqlite_only
async def test_the_arguments_of_a_faulty_command_are_not_stored(start, tmp_path):
    agent = await start(ScriptedModel())
    assert "Did you mean /remember?" in (await agent.ask("/remeber bluebird")).text
    assert "takes no arguments" in (await agent.ask("/new bluebird")).text
    assert b"bluebird" not in bytes_under(tmp_path / "data")


async def test_an_erasure_outlasts_a_version_that_cannot_hear_it(make):
    class Old(Extension):
        name = "diary"

        async def turn_ended(self, ctx, reply): ...

    class New(Old):
        async def person_erased(self, person):
            erased.append(person)

    erased = []
    async with make(ScriptedModel("Hi."), extensions=[New()]) as agent:
        await agent.ask("Hello")
    async with make(ScriptedModel()) as agent:
        await agent.memory.erase("app:default")
    for version in (Old, New):
        async with make(ScriptedModel(), extensions=[version()]) as agent:
            await agent.settle()
    assert erased == ["app:default"]


async def test_streaming_is_held_for_a_wrapper_of_the_whole_turn(start):
    class Guard(Extension):
        holds_streaming = True

        async def wrap_turn(self, ctx, proceed):
            return await proceed()

    agent = await start(ScriptedModel("Bluebird."), extensions=[Guard()])
    *events, reply = [each async for each in agent.stream("Hi")]
    assert reply.text == "Bluebird." and not any(isinstance(each, TextDelta) for each in events)


async def test_a_tick_that_hangs_holds_up_none_of_the_runtimes(start, make):
    class Stuck(Extension):
        async def tick(self):
            reached.set()
            await asyncio.sleep(99)

    reached = asyncio.Event()
    agent = await start(ScriptedModel("Noted."), extensions=[Stuck()])
    await reached.wait()
    elsewhere = make(ScriptedModel())
    elsewhere.hosting.only_session = "cli:other"
    async with elsewhere as other:
        await other.bus.publish_inbound(said("Hi"))
    assert [each.content for each in await until(lambda: agent.bus.collect("test:room"))] == ["Noted."]
