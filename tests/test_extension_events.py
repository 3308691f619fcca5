"""`turn_ended`, `messages_withdrawn` and `person_erased` reach an extension at least once."""

import asyncio
import sys

import pytest

from agentloop import Extension, Outcome
from agentloop.errors import ModelError
from agentloop.sessions import erasures
from agentloop.store import open_store
from agentloop.testing import ScriptedModel
from tests.support import echo, later, until

DAY = 86_400
KILLED = """
import asyncio, os, signal, sys
from agentloop import Extension, Runtime
from agentloop.testing import ScriptedModel

class Diary(Extension):
    async def turn_ended(self, ctx, reply):
        os.kill(os.getpid(), signal.SIGKILL)

async def main():
    async with Runtime.from_config(sys.argv[1], model=ScriptedModel("Last words."), extensions=[Diary()]) as agent:
        await agent.ask("hi")
        await agent.settle()

asyncio.run(main())
"""


class Diary(Extension):
    def __init__(self, *, failing=False):
        self.heard, self.failing, self.attempts = [], failing, 0

    def hear(self, *event):
        self.attempts += 1
        if self.failing:
            raise ValueError("down")
        self.heard.append(event)

    async def turn_ended(self, ctx, reply):
        self.hear("ended", ctx.session, [each.content for each in ctx.messages], reply.text)

    async def messages_withdrawn(self, session, ids):
        self.hear("withdrawn", session, list(ids))

    async def person_erased(self, person):
        self.hear("erased", person)


@pytest.fixture
async def away(make):
    """A runtime without the diary, on a store that keeps events for it."""
    async with make(ScriptedModel(), extensions=[Diary()]):
        pass
    return make(ScriptedModel(default=echo))


@pytest.fixture
def catch_up(make):
    async def run(diary=None):
        async with make(ScriptedModel(), extensions=[diary := diary or Diary()]) as agent:
            await agent.settle()
        return diary.heard

    return run


async def ids(agent, key):
    return [each.id for each in (await agent.sessions.read(key)).messages]


async def test_each_change_is_told_once_and_in_order(start):
    agent = await start(ScriptedModel(default=echo), extensions=[diary := Diary()])
    await agent.ask("one")
    await agent.ask("two")
    await agent.settle()
    first, answer, *second = await ids(agent, "app:default")
    await agent.ask("/undo")
    await agent.sessions.edit_message("app:default", first, "uno")
    await agent.memory.link("app:default", "telegram:7")
    await agent.memory.erase("telegram:7")
    await agent.settle()
    assert diary.heard[:-2] == [
        ("ended", "app:default", ["one", "re: one"], "re: one"),
        ("ended", "app:default", ["two", "re: two"], "re: two"),
        *(("withdrawn", "app:default", each) for each in (second, [first], [first, answer])),
    ]
    assert sorted(diary.heard[-2:]) == [("erased", "app:default"), ("erased", "telegram:7")]


async def test_a_turn_that_fails_is_told_with_its_sender(start):
    told = []

    class Audit(Extension):
        async def turn_ended(self, ctx, reply):
            told.append((ctx.person, ctx.role, ctx.deps, reply.outcome))
            await ctx.send("Noted.")

    agent = await start(ScriptedModel(), extensions=[Audit()], deps="db")
    with pytest.raises(ModelError):
        await agent.ask("hi", person="ann", role="owner")
    await agent.settle()
    assert told == [("app:ann", "owner", "db", Outcome.MODEL_FAILED)]
    assert [each.content for each in await agent.bus.collect("app:default")] == ["Noted."]


async def test_a_listener_that_raises_is_tried_again_and_harms_nothing(start, clock, logs):
    broken, sound = Diary(failing=True), Diary()
    agent = await start(ScriptedModel(default=echo), extensions=[broken, sound])
    assert (await agent.ask("one")).text == "re: one"
    await agent.settle()
    assert (broken.attempts, len(sound.heard)) == (1, 1)
    assert any("turn_ended of the extension Diary failed: ValueError" in line for line in logs)
    broken.failing = False
    await later(agent, clock, 5)
    assert broken.heard == sound.heard


async def test_a_turn_is_given_up_after_ten_attempts_and_an_erasure_never(start, clock, logs):
    agent = await start(ScriptedModel(default=echo), extensions=[diary := Diary(failing=True)])
    await agent.ask("one")
    await agent.memory.erase("app:bob")
    for _ in range(12):
        await later(agent, clock, 3600)
    assert sum("turn_ended of" in line for line in logs) == 10 and any("Gave up" in line for line in logs)
    await later(agent, clock, 30 * DAY)
    diary.failing = False
    await later(agent, clock, DAY)
    assert diary.heard == [("erased", "app:bob")]


async def test_a_listener_that_hangs_delays_no_turn_and_is_tried_again(start, clock):
    class Stuck(Diary):
        hangs = 0

        async def turn_ended(self, ctx, reply):
            if not self.hangs:
                self.hangs += 1
                await asyncio.Event().wait()
            await super().turn_ended(ctx, reply)

    agent = await start(ScriptedModel(default=echo), extensions=[stuck := Stuck(), sound := Diary()])
    await agent.ask("one")
    await until(lambda: stuck.hangs)
    assert (await agent.ask("two")).text == "re: two"
    await until(lambda: len(sound.heard) == 2)
    await later(agent, clock, 120)
    await later(agent, clock, 5)
    assert sorted(stuck.heard) == sound.heard


async def test_what_is_due_is_delivered_as_the_runtime_stops(make):
    async with make(ScriptedModel("OK."), extensions=[diary := Diary()]) as agent:
        await agent.ask("hi")
    assert len(diary.heard) == 1


async def test_two_runtimes_on_one_store_deliver_each_event_once(start):
    diaries = Diary(), Diary()
    agents = [await start(ScriptedModel(default=echo), extensions=[each]) for each in diaries]
    for number, agent in enumerate(agents):
        await agent.ask("hi", session=str(number))
    for agent in agents * 2:
        await agent.settle()
    assert sorted(event[1] for each in diaries for event in each.heard) == ["app:0", "app:1"]


async def test_an_event_that_a_kill_interrupts_comes_again(cli, start):
    cli.configure(None)
    assert await (await cli.spawn(sys.executable, "-c", KILLED, cli.config)).wait() == -9
    await start(ScriptedModel(), extensions=[diary := Diary()])
    assert await until(lambda: diary.heard) == [("ended", "app:default", ["hi", "Last words."], "Last words.")]


async def test_a_change_by_the_command_line_reaches_a_running_extension(cli, start):
    agent = await start(ScriptedModel(default=echo), extensions=[diary := Diary()])
    await agent.ask("hi", session="ann")
    await agent.settle()
    anns = await ids(agent, "app:ann")
    cli.configure(None)
    await cli("sessions", "delete", "app:ann", "--yes")
    await cli("memory", "forget", "--all", "--person", "app:bob", "--yes")
    await agent.settle()
    assert diary.heard[1:] == [("withdrawn", "app:ann", anns), ("erased", "app:bob")]


async def test_a_turn_that_is_undone_before_delivery_leaks_no_text(away, catch_up, stored_bytes):
    async with away as agent:
        await agent.ask("regretted")
        undone = await ids(agent, "app:default")
        await agent.ask("/undo")
    assert b"regretted" not in stored_bytes()
    assert await catch_up() == [("ended", "app:default", [], ""), ("withdrawn", "app:default", undone)]


async def test_erasing_one_member_of_a_group_keeps_the_turns_of_the_others(away, catch_up):
    async with away as agent:
        for person in ("ann", "bob", "ann"):
            await agent.ask(f"I am {person}", session="room", person=person, group=True)
        await agent.memory.erase("app:ann")
    ended, withdrawn, erased = await catch_up()
    assert ended[3].endswith("I am bob") and len(withdrawn[2]) == 4 and erased == ("erased", "app:ann")


class Undoing(Diary):
    person_erased = Extension.person_erased


class Deaf(Extension):
    name, heard = "Diary", ()


@pytest.mark.parametrize("listener", [Diary, Undoing, Deaf])
async def test_an_erased_id_is_kept_only_until_it_is_delivered(away, catch_up, clock, stored_bytes, listener):
    async with away as agent:
        await agent.ask("hi", session="annabel")
        await later(agent, clock, 2 * DAY)  # The day's spending names a person until the day is over.
        await agent.memory.erase("app:annabel")
    assert b"annabel" in stored_bytes()
    (diary := listener()).name = "Diary"
    await catch_up(diary)
    if listener is not Diary:  # A version that cannot hear it leaves it for one that can.
        assert (await catch_up())[-1] == ("erased", "app:annabel")
    assert b"annabel" not in stored_bytes()


async def test_a_withdrawal_that_is_delivered_late_takes_the_erased_id_with_it(start, clock, stored_bytes):
    agent = await start(ScriptedModel("OK."), extensions=[diary := Undoing()])
    await agent.ask("hi", session="annabel")
    await later(agent, clock, 2 * DAY)
    diary.failing = True
    await agent.memory.erase("app:annabel")
    await agent.settle()
    diary.failing = False
    await later(agent, clock, 5)
    assert diary.heard[-1][0] == "withdrawn" and b"annabel" not in stored_bytes()


async def test_a_delivery_during_the_rewrite_of_its_erasure_owes_another(tmp_path, database_url, monkeypatch):
    async with open_store(tmp_path / "data", database_url) as db:
        await db.write(erasures.owe_rewrite, 1)
        monkeypatch.setattr(db, "purge", lambda: db.write(erasures.owe_rewrite, 1))
        await erasures.finish_rewrites(db)
        assert await db.read(erasures.owing_rewrite) == [1]


async def test_rewrites_at_the_same_time_all_finish(start):
    agent = await start(ScriptedModel())
    await asyncio.gather(*(agent.memory.erase(f"app:{name}") for name in ("ann", "bob", "cy")))
    assert [each.rewrite_pending for each in await agent.memory.receipts()] == [False] * 3


async def test_a_turn_that_nobody_takes_is_dropped_after_a_week(away, catch_up, clock, logs):
    async with away as agent:
        await agent.ask("hi")
        await agent.ask("/undo")
        await later(agent, clock, 8 * DAY)
    assert [event[0] for event in await catch_up()] == ["withdrawn"]
    assert any("Dropped 1 ended turns" in line for line in logs)


class Notes(Extension):
    """It is slow to hear of a removal."""

    def __init__(self):
        self.kept = {}

    async def add_to_prompt(self, ctx):
        shown = " ".join(self.kept.values())
        self.kept[ctx.messages[0].id] = ctx.text
        return shown

    async def messages_withdrawn(self, session, ids):
        await asyncio.sleep(0.05)
        self.kept = {key: text for key, text in self.kept.items() if key not in ids}

    async def person_erased(self, person):
        await asyncio.sleep(0.05)
        self.kept = {}


@pytest.mark.parametrize("removal", ["undo", "erase"])
async def test_the_next_turn_waits_until_an_extension_has_heard_of_a_removal(start, removal):
    model, notes = ScriptedModel(default="OK."), Notes()
    agent = await start(model, extensions=[notes])
    await agent.ask("Bluebird")
    await (agent.ask("/undo") if removal == "undo" else agent.memory.erase("app:default"))
    await agent.ask("Robin")
    await agent.settle()
    assert "Bluebird" not in model.requests[-1].text
    assert list(notes.kept.values()) == ["Robin"]
