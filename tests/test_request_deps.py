"""What a request brings that no store can hold: its `deps`, and its caller's context variables."""

import asyncio
import gc
import sqlite3
import sys
import weakref
from contextlib import closing, suppress
from contextvars import ContextVar
from dataclasses import dataclass

import pytest

from agentloop import Context, Extension, InboundMessage, Outcome
from agentloop.errors import NotRunningError, NotYourSessionError, TurnError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import results, transcript, until

TENANT = ContextVar("tenant", default="nobody")


def whose(ctx: Context) -> str:
    """Say whose deps these are."""
    return f"deps of {ctx.deps}"


def telling(request):
    last = request.messages[-1]
    return last.content if last.role == "tool" else call("whose")


@pytest.fixture
def agent_with(start):
    return lambda *steps, **settings: start(
        ScriptedModel(*steps, default=telling), tools=[whose], deps="runtime", **settings
    )


@pytest.fixture
def interrupt(make):
    """Leaves requests unanswered, as a program does that exits while the first is with the model."""

    async def leave(*message_ids, **options):
        async with make(ScriptedModel(hold := Hold())) as agent:
            asking = []
            for each in message_ids or ["1"]:
                asking.append(asyncio.create_task(agent.ask("Who?", message_id=each, **options)))
                await until(lambda: stored(agent, len(asking)))
            await hold.reached.wait()
        for task in asking:
            with suppress(NotRunningError):
                await task

    async def stored(agent, count):
        return f'queue="inbox"}} {count}.0' in (await agent.bus.metrics()).decode()

    return leave


async def test_each_turn_has_its_own_deps_or_the_runtimes(agent_with):
    agent = await agent_with()
    replies = await asyncio.gather(*(agent.ask("Who?", deps=deps) for deps in ("ann", None, 0)))
    assert [each.text for each in replies] == ["deps of ann", "deps of runtime", "deps of 0"]


async def test_a_turn_on_the_runtimes_deps_resumes_by_itself(interrupt, agent_with):
    await interrupt()
    await (agent := await agent_with()).settle()
    assert (await agent.ask("Who?", message_id="1", deps="late")).text == "deps of runtime"


async def test_a_turn_that_lost_its_deps_waits_until_it_is_repeated_in_any_runtime(interrupt, agent_with):
    await interrupt(deps="ann")
    first, second = await agent_with(), await agent_with()
    await first.settle()
    await second.settle()
    assert await transcript(first, "default") == [("user", "Who?")]
    assert (await second.ask("Who?", message_id="1", deps="ann again")).text == "deps of ann again"
    assert (await first.ask("Who?", message_id="1", deps="a third time")).text == "deps of ann again"
    assert [role for role, _ in await transcript(first, "default")] == ["user", "assistant", "tool", "assistant"]


@pytest.mark.sqlite_only
async def test_a_waiting_turn_costs_no_writes(interrupt, agent_with, tmp_path):
    await interrupt(deps="ann")
    await (agent := await agent_with()).settle()
    with closing(sqlite3.connect(tmp_path / "data/agentloop.db")) as store:
        before = store.execute("PRAGMA data_version").fetchone()
        for _ in range(3):
            await agent.settle()
        assert store.execute("PRAGMA data_version").fetchone() == before


@pytest.mark.parametrize("repeated", ["1", "2"])
async def test_a_repeat_without_deps_is_told_that_they_were_lost(interrupt, agent_with, repeated):
    await interrupt("1", "2", deps="ann")
    agent = await agent_with()
    with pytest.raises(TurnError, match=r"interrupted.*`deps`"):
        await agent.ask("Who?", message_id=repeated)
    assert {role for role, _ in await transcript(agent, "default")} == {"user"}


async def test_a_repeat_through_the_bus_is_told_so_too(interrupt, agent_with):
    await interrupt(deps="ann")
    agent = await agent_with()
    with await agent.bus.request(InboundMessage("app", "default", "default", "Who?", message_id="1")) as exchange:
        assert (await exchange.reply()).outcome == Outcome.INTERRUPTED


async def test_another_message_closes_it_as_interrupted(interrupt, agent_with):
    await interrupt(deps="ann")
    agent = await agent_with()
    assert (await agent.ask("And now?", deps="bo")).text == "deps of bo"
    with pytest.raises(TurnError, match="interrupted"):
        await agent.ask("Who?", message_id="1", deps="ann")
    assert [text for role, text in await transcript(agent, "default") if role == "tool"] == ["deps of bo"]


async def test_stop_closes_it(interrupt, agent_with):
    await interrupt(deps="ann")
    agent = await agent_with()
    assert (await agent.ask("/stop")).text.startswith("Stopped")
    assert (await agent.ask("Who?", message_id="1", deps="ann")).outcome == Outcome.STOPPED


async def test_the_deps_of_a_refused_repeat_are_never_used(interrupt, agent_with):
    await interrupt(deps="ann", person="ann")
    agent = await agent_with()
    with pytest.raises(NotYourSessionError):
        await agent.ask("Who?", message_id="1", person="bo", deps="bo")
    await agent.settle()
    assert (await agent.ask("Who?", message_id="1", person="ann", deps="ann")).text == "deps of ann"


async def test_in_a_group_only_its_sender_takes_a_turn_up(interrupt, agent_with):
    await interrupt(deps="ann", person="ann", group=True)
    agent = await agent_with()
    assert (await agent.ask("Who?", message_id="1", person="bo", deps="bo", group=True)).text == "deps of bo"
    with pytest.raises(TurnError, match="interrupted"):
        await agent.ask("Who?", message_id="1", person="ann", deps="ann", group=True)
    assert [text for role, text in await transcript(agent, "app:default") if role == "tool"] == ["deps of bo"]

    await agent.__aexit__()
    await interrupt("2", deps="ann", person="ann", group=True, session="other")
    again = {"message_id": "2", "person": "ann", "deps": "ann", "group": True, "session": "other"}
    assert (await (await agent_with()).ask("Who?", **again)).text == "deps of ann"


async def test_a_repeat_does_not_change_the_deps_of_a_running_turn(agent_with):
    agent, other = await agent_with(hold := Hold(telling)), await agent_with()
    asking = [asyncio.create_task(agent.ask("Who?", message_id="1", deps="first"))]
    await hold.reached.wait()
    asking += [asyncio.create_task(each.ask("Who?", message_id="1", deps="second")) for each in (agent, other)]
    await other.settle()
    hold.release()
    assert {each.text for each in await asyncio.gather(*asking)} == {"deps of first"}


async def test_among_several_workers_a_turn_runs_where_its_deps_are(interrupt, make, stack, database_url):
    if not database_url:
        pytest.skip("only workers on PostgreSQL hand work out")
    await interrupt(deps="ann")
    workers = [make(ScriptedModel(default=telling), tools=[whose], deps="runtime") for _ in range(2)]
    for worker in workers:
        worker.hosting.embedded = False
        await (await stack.enter_async_context(worker)).settle()
    asking = [workers[number % 2].ask("Who?", session="shared", deps=number) for number in range(4)]
    replies = await asyncio.gather(*asking, workers[1].ask("Who?", message_id="1", deps="ann"))
    assert [each.text for each in replies] == [f"deps of {each}" for each in (0, 1, 2, 3, "ann")]


async def test_retry_must_bring_deps(agent_with):
    agent = await agent_with()
    await agent.ask("Who?", deps="ann")
    assert "/retry must bring them too" in (await agent.ask("/retry")).text
    assert (await agent.ask("/retry", deps="ann again")).text == "deps of ann again"


async def test_a_subagent_and_its_result_have_the_deps_which_are_then_let_go(start):
    class Connection:
        def __str__(self):
            return "ann"

    class Listener(Extension):
        async def turn_ended(self, ctx, reply):
            seen.append((str(ctx.deps), ctx.metadata, TENANT.get()))

    def step(request):
        last = request.messages[-1]
        return hold if "Look it up" in last.content else "Done." if last.role == "tool" else call("whose")

    async def ask(deps):
        TENANT.set("acme")
        await agent.ask("Go", deps=deps, metadata={"n": 1})

    seen, hold, deps = [], Hold(call("whose")), Connection()
    model = ScriptedModel(call("spawn", task="Look it up"), default=step)
    agent, alive = await start(model, tools=[whose], policy={}, extensions=[Listener()]), weakref.ref(deps)
    await asyncio.create_task(ask(deps))
    del deps
    await hold.reached.wait()
    await agent.settle(turns=False)
    hold.release()
    await agent.settle()
    assert seen == [("ann", {"n": 1}, "acme")] * 3
    assert {text for each in model.requests for text in results(each) if "deps" in text} == {"deps of ann"}
    await agent.tick()
    gc.collect()
    assert alive() is None


async def test_a_subagent_that_lost_its_deps_ends_and_its_chat_is_told(make, start):
    hold = Hold()
    model = ScriptedModel(
        call("spawn", task="Look it up"),
        default=lambda request: "Started." if request.messages[-1].role == "tool" else hold,
    )
    async with make(model, policy={}) as agent:
        await agent.ask("Go", deps="ann")
        await hold.reached.wait()
    agent = await start(model := ScriptedModel(), policy={}, deps="runtime")
    await agent.settle()
    assert model.requests == []
    assert ["interrupted" in each.content for each in await agent.bus.collect("app:default")] == [True]


async def test_context_variables_reach_tools_and_extensions_and_not_the_next_turn(start):
    seen, left_behind = [], ContextVar("left behind", default="nothing")

    class Watcher(Extension):
        async def on_message(self, ctx, text):
            seen.append((ctx.deps, TENANT.get()))
            return text

        async def wrap_model_call(self, ctx, request, proceed):
            seen.append((ctx.deps, TENANT.get()))
            assert left_behind.get() in ("nothing", ctx.deps)
            left_behind.set(ctx.deps)
            return await proceed(request)

        async def wrap_tool_call(self, ctx, call, proceed):
            seen.append((ctx.deps, TENANT.get()))
            return await proceed(call)

        async def turn_ended(self, ctx, reply):
            seen.append((ctx.deps, TENANT.get()))

    def threaded(ctx: Context):
        seen.append((ctx.deps, TENANT.get()))

    async def awaited(ctx: Context):
        seen.append((ctx.deps, TENANT.get()))

    async def ask(tenant):
        if tenant != "nobody":
            TENANT.set(tenant)
        await agent.ask("Go", deps=tenant)

    model = ScriptedModel(*[[call("threaded"), call("awaited")], "Done."] * 3)
    agent = await start(model, tools=[threaded, awaited], extensions=[Watcher()])
    await asyncio.gather(ask("acme"), ask("nobody"), ask("zenith"))
    await agent.settle()
    assert sorted(seen) == [(tenant, tenant) for tenant in ("acme", "nobody", "zenith") for _ in range(8)]


KILLED = """
import asyncio, os, signal, sys
from dataclasses import dataclass
from agentloop import File, Runtime
from agentloop.testing import ScriptedModel

@dataclass
class Total:
    euros: int

async def main():
    model = ScriptedModel("Not JSON.", lambda request: os.kill(os.getpid(), signal.SIGKILL))
    async with Runtime(model, data_dir=sys.argv[1], database_url=sys.argv[2] or None) as agent:
        await agent.ask(
            "Add it up", instructions="Round down.", metadata={"locale": "de"}, deps="the first", output=Total,
            attachments=[File("bill.txt", b"Soup 4.50")], message_id="1",
        )

asyncio.run(main())
"""


async def test_all_but_deps_survives_a_kill(cli, start, tmp_path, database_url):
    @dataclass
    class Total:
        euros: int

    def look(ctx: Context):
        return [ctx.deps, ctx.metadata]

    process = await cli.spawn(sys.executable, "-c", KILLED, str(tmp_path / "data"), database_url or "")
    assert await process.wait() == -9
    agent = await start(model := ScriptedModel(call("look"), '{"euros": 4}'), tools=[look], deps="runtime")
    await agent.settle()
    assert model.requests == []
    assert (await agent.ask("Add it up", message_id="1", deps="the second", output=Total)).output == Total(4)
    request = model.requests[-1]
    assert results(request) == ['["the second",{"locale":"de"}]']
    assert (request.text.count("Round down."), request.text.count("Soup 4.50"), request.output.name) == (1, 1, "Total")
