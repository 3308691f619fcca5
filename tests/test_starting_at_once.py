"""A message with nothing to wait for is stored and started in one commit. It must fare as it would with two."""

import asyncio
import threading
from contextlib import suppress

import anyio
import pytest

from agentloop import Extension
from agentloop.bus import admission, inbox
from agentloop.bus.options import NO_OPTIONS
from agentloop.errors import NotRunningError, NotYourSessionError
from agentloop.testing import Hold, ScriptedModel
from tests.support import echo, said, transcript, until

# A runtime on PostgreSQL shares its work, and so keeps the two commits.
pytestmark = [pytest.mark.sqlite_only, pytest.mark.timeout(40)]


class HeldCommit:
    """Keeps the store's thread inside the commit that adds an entry."""

    def __init__(self, monkeypatch):
        self.reached, self.released, add = threading.Event(), threading.Event(), inbox.add

        def held(*arguments):
            self.reached.set()
            self.released.wait(20)
            return add(*arguments)

        monkeypatch.setattr(inbox, "add", held)


async def questions(agent, key="test:room"):
    await agent.settle()
    return [text.split()[0] for role, text in await transcript(agent, key) if role == "user"]


async def test_one_write_comes_before_the_model_is_asked(start, monkeypatch):
    agent = await start(ScriptedModel(hold := Hold(), default="Hello."))
    db, writes = agent._engine.db, []
    write_in = db.write_in
    monkeypatch.setattr(db, "write_in", lambda scope, *rest: writes.append(scope) or write_in(scope, *rest))
    asked = asyncio.create_task(agent.ask("Hi"))
    await hold.reached.wait()
    assert len(writes) == 1
    hold.release()
    await asked


async def test_a_message_keeps_its_place_though_starting_its_turn_fails(start):
    agent, is_broken = await start(ScriptedModel(default=echo)), True

    def fail(tx, starting):
        if is_broken:
            raise RuntimeError("Not now.")

    agent._engine.db.triggers.add(inbox.Starting, fail, is_local=True)
    await asyncio.gather(*(agent.bus.publish_inbound(said(text)) for text in ("one", "two", "three")))
    is_broken = False
    assert await questions(agent) == ["one", "two", "three"]


async def test_a_message_keeps_its_place_on_a_disk_with_no_room_to_start_it(start):
    agent = await start(ScriptedModel(default=echo))
    db = agent._engine.db
    pages = await db.read(lambda tx: tx.value("PRAGMA page_count") - tx.value("PRAGMA freelist_count"))
    await db.read(lambda tx: tx.value(f"PRAGMA max_page_count = {pages + 70}"))  # One copy of the text takes 50.
    await asyncio.gather(*(agent.bus.publish_inbound(said(text)) for text in ("one" + " x" * 100_000, "two")))
    await db.read(lambda tx: tx.value("PRAGMA max_page_count = 1000000"))
    assert await questions(agent) == ["one", "two"]


async def test_a_refused_or_repeated_message_leaves_the_slot_and_the_kept_window_as_they_were(start):
    agent = await start(ScriptedModel(default=echo), agent={"max_concurrent_turns": 1})
    for _ in range(5):
        await agent.ask("More", person="ann")
    await agent.ask("Mine", person="ann", message_id="mine")
    await agent.settle()
    windows = agent._engine.loop.lanes.windows
    assert (kept := windows.get("app:default"))
    assert (await agent.ask("Mine", person="ann", message_id="mine")).text == "re: Mine"
    await agent.settle()
    with pytest.raises(NotYourSessionError):
        await agent.ask("Let me in", person="bob")
    assert windows.get("app:default") is kept
    assert (await agent.ask("Hi", session="other")).text == "re: Hi"


async def test_a_turns_slot_is_not_counted_against_a_sender_who_was_refused_beside_it(start):
    agent = await start(ScriptedModel("OK.", hold := Hold()))
    await agent.ask("Mine", person="ann")
    await agent.settle()
    both = asyncio.gather(*(agent.ask("Hi", person=name) for name in ("bob", "ann")), return_exceptions=True)
    await hold.reached.wait()
    assert agent._engine.loop.lanes._chat_slots._held == {"app:ann": 1}
    hold.release()
    await both


async def test_a_flood_of_refused_messages_does_not_hide_work_from_the_tick(start, clock):
    agent = await start(model := ScriptedModel(default=echo))
    await agent.bus.publish_inbound(said("Mine"))
    await agent.settle()

    async def flood():
        while True:
            with suppress(NotYourSessionError):
                await agent.bus.publish_inbound(said("Let me in", sender="bob"))
            await asyncio.sleep(0)

    engine = agent._engine
    entry = admission.entry_for(
        said("Due"), "message", NO_OPTIONS, awaited=False, now=clock.now(), worker=engine.worker
    )
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(flood)
        await engine.db.write(inbox.add, entry)
        await until(lambda: len(model.requests) == 2, 5)
        tasks.cancel_scope.cancel()


async def test_a_caller_that_is_cancelled_during_the_commit_still_gets_its_turn_run_once(start, monkeypatch):
    agent = await start(model := ScriptedModel(default=echo), agent={"max_concurrent_turns": 1})
    commit, asked = HeldCommit(monkeypatch), asyncio.create_task(agent.ask("Hi"))
    await until(commit.reached.is_set)
    asked.cancel()
    await asyncio.wait([asked])
    commit.released.set()
    assert (await agent.ask("Next")).text == "re: Next"
    assert await questions(agent, "app:default") == ["Hi", "Next"]
    assert len(model.requests) == 2


async def test_leaving_during_the_commit_leaves_the_turn_to_the_next_start(make, monkeypatch):
    model, commit = ScriptedModel(default=echo), HeldCommit(monkeypatch)
    async with make(model) as agent:
        intake, asked = agent._engine.intake, asyncio.create_task(agent.ask("Hi"))
        await until(commit.reached.is_set)
        closed = asyncio.create_task(until(lambda: not intake.is_open))
        closed.add_done_callback(lambda _: commit.released.set())
    with pytest.raises(NotRunningError):
        await asked
    async with make(model) as agent:
        await agent.settle()
        assert await transcript(agent, "app:default") == [("user", "Hi"), ("assistant", "re: Hi")]
    assert len(model.requests) == 1


async def test_a_stop_that_is_sent_with_the_message_stops_it(start):
    agent = await start(ScriptedModel(default=Hold()))
    reply, _ = await asyncio.gather(agent.ask("Hi"), agent.ask("/stop"))
    assert reply.outcome == "stopped"


async def test_code_that_cancels_its_turns_task_ends_no_other_turn(start):
    class Careless(Extension):
        async def wrap_model_call(self, ctx, request, proceed):
            if ctx.text == "Cancel" and not tasks:
                tasks.append(asyncio.current_task())
                await asyncio.Event().wait()
            return await proceed(request)

    tasks, hold = [], Hold("Done.")
    agent = await start(ScriptedModel(hold, default=echo), extensions=[Careless()])
    other = asyncio.create_task(agent.ask("Wait", session="other"))
    await hold.reached.wait()
    await agent.bus.publish_inbound(said("Cancel"))
    await until(lambda: tasks)
    while tasks[0].cancel():
        await asyncio.sleep(0.01)
    assert (await agent.ask("Hi")).text == "re: Hi"
    hold.release()
    assert (await other).text == "Done."
