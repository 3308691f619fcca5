"""`retention_days`: what goes, what stays, and when."""

import asyncio
import json
import time
from datetime import UTC, datetime

import pytest

from agentloop import Extension, File, Message, Runtime
from agentloop.cli.retention import retention
from agentloop.errors import ConfigError, ModelError
from agentloop.platform import input_history
from agentloop.testing import Hold, MovableClock, ScriptedModel, call
from tests.platforms import PNG
from tests.support import echo, results, said, transcript

KEY, DAY = "app:default", 86_400


@pytest.fixture
def model():
    return ScriptedModel(default=echo)


@pytest.fixture
def helper():
    return ScriptedModel(default=lambda request: "About zq1old." if "zq1old" in request.text else "About the rest.")


@pytest.fixture
def begin(start, model, helper):
    defaults = {"retention_days": 4, "helper_model": helper, "memory": {"capture": "off"}}
    return lambda **settings: start(model, **(defaults | settings))


@pytest.fixture
def days_pass(clock):
    async def run(agent, days):
        for _ in range(days):
            await agent.settle(turns=False)
            clock.advance(days=1)
        await agent.settle(turns=False)

    return run


def turns(times, text="zq1old"):
    return [Message(role, f"{text} {number}", at) for number, at in enumerate(times) for role in ("user", "assistant")]


async def asked(agent, key=KEY):
    return [text for role, text in await transcript(agent, key) if role == "user"]


async def test_old_turns_go_with_all_that_came_of_them_and_facts_stay(
    begin, model, days_pass, stored_bytes, tmp_path, clock
):
    agent = await begin(policy={})
    history = input_history(tmp_path / "data", KEY)
    typed = [
        f"\n# {datetime.fromtimestamp(clock.now() + days * DAY + 0.5, UTC).astimezone():%F %T.%f}\n+{text}\n+more\n"
        for days, text in ((0, "zq1old"), (3, "new"))
    ]
    history.write_text("".join(typed))
    model.steps.extend([call("remember", text="Ann keeps bees"), "Noted."])
    await agent.ask("zq1old, and I keep bees", instructions="zq1old", metadata={"note": "zq1old"})
    await agent.ask("zq1old picture", attachments=[File("zq1old.png", PNG)])
    await agent.ask("/retry")
    await days_pass(agent, 3)
    await agent.ask("young")
    await agent.ask("/compact")
    model.steps.extend([call("recall", query="picture"), "Found."])
    await agent.ask("Look it up")
    assert "zq1old" in results(model.requests[-1])[-1]
    (copy := tmp_path / "data/agentloop.db.format-8").write_text("An older copy")
    await days_pass(agent, 1)
    assert len(await asked(agent)) == 4 and copy.exists()

    await days_pass(agent, 1)
    assert await asked(agent) == ["young", "Look it up"]
    assert b"zq1old" not in stored_bytes() and PNG not in stored_bytes() and history.read_text() == typed[1]
    assert copy.exists() == (agent.config.database_url is not None)
    assert [(each.text, each.sources) for each in await agent.memory.facts()] == [("Ann keeps bees", ())]
    assert await agent.memory.search("picture", session=KEY) == []
    await agent.ask("Hello again")
    assert "Ann keeps bees" in model.requests[-1].text and "young" in model.requests[-1].text
    assert model.refusals == [] and not (await agent.sessions.health()).coverage_faults


async def test_a_long_history_goes_in_batches_and_leaves_no_gap(begin, helper, clock, days_pass, stored_bytes):
    class Watch(Extension):
        async def messages_withdrawn(self, session, ids):
            batches.append(len(ids))

    batches = []
    agent = await begin(extensions=[Watch()])
    await agent.settle()
    await agent.sessions.add(KEY, turns([clock.now() - 3.5 * DAY] * 70) + turns([clock.now()] * 5, "young"))
    await agent.ask("/compact")
    await agent.ask("Later")
    await agent.ask("/compact")
    helper.requests.clear()
    await days_pass(agent, 1)
    assert batches == [50, 50, 40] and helper.requests == [] and not (await agent.sessions.health()).coverage_faults
    await days_pass(agent, 1)
    assert len(await asked(agent)) == 6 and b"zq1old" not in stored_bytes()
    assert {each.kind for each in (await agent.sessions.read(KEY)).summaries} == {"summary"}
    await days_pass(agent, 3)
    assert await transcript(agent, KEY) == [] and not (await agent.sessions.health()).coverage_faults
    assert (await agent.ask("Anyone?")).text == "re: Anyone?"


async def test_a_turn_that_is_being_answered_stays_and_forgets_what_went(begin, model):
    def look() -> str:
        """Look."""
        return "Seen."

    agent = await begin(tools=[look])
    await agent.ask("zq1old")
    model.steps.extend([held := Hold(call("look")), "Done."])
    running = asyncio.create_task(agent.ask("Slow"))
    await held.reached.wait()
    other = await begin(tools=[look], clock=(ahead := MovableClock()))  # So that the model's call does not time out.
    for _ in range(3):
        await other.settle(turns=False)
        ahead.advance(days=2.5)
    assert await asked(agent) == ["Slow"]
    held.release()
    assert (await running).text == "Done." and "zq1old" not in model.requests[-1].text and model.refusals == []


@pytest.mark.parametrize(
    ("ages", "kept"),
    [([9, 1, 9000, 1], [1, 2, 3]), ([-9000, 9, 1], [2]), ([9, -9000], [1])],
    ids=["a slow clock", "a fast clock", "nothing after a fast clock"],
)
async def test_a_false_time_neither_hastens_nor_blocks_removal(begin, clock, days_pass, ages, kept):
    agent = await begin()
    await agent.settle()
    await agent.sessions.add(KEY, turns([clock.now() - age * DAY for age in ages]))
    await agent.sessions.add(
        "app:split", [Message("user", "Old", clock.now() - 9 * DAY), Message("assistant", "New", clock.now())]
    )
    await days_pass(agent, 1)
    assert await asked(agent) == [f"zq1old {number}" for number in kept] and await asked(agent, "app:split") == ["Old"]


@pytest.mark.parametrize("is_mended", [True, False])
async def test_a_jump_of_the_clock_is_believed_only_after_a_day(make, model, clock, logs, is_mended):
    async def kept_after(**time):
        clock.advance(**time)
        async with make(model, retention_days=30) as agent:
            await agent.settle()
            return await asked(agent)

    async with make(model, retention_days=30) as agent:
        await agent.ask("Hello")
        await agent.settle()
    assert await kept_after(days=400) == await kept_after(hours=23) == ["Hello"]
    assert sum("The clock is 400 days ahead" in each for each in logs) == 1
    assert await kept_after(days=-400 * is_mended, hours=1) == ["Hello"] * is_mended
    assert await kept_after(days=400) == ["Hello"] * is_mended


async def test_a_subagent_goes_with_its_task_and_its_case(begin, model, days_pass, stored_bytes):
    model.steps.append(call("spawn", task="Find zq1old"))
    agent = await begin(policy={}, experience={"enabled": True})
    await agent.ask("Delegate")
    await agent.settle()
    assert "zq1old" in (await agent.ask("/tasks")).text and "zq1old" in (await agent.ask("/experience")).text
    await days_pass(agent, 5)
    assert b"zq1old" not in stored_bytes() and "zq1old" not in (await agent.ask("/tasks")).text


async def test_an_extension_can_tell_retention_from_undo(begin, days_pass):
    class Forgets(Extension):
        async def messages_withdrawn(self, session, ids):
            heard.append((self.name, "withdrawn", ids))

    class Keeps(Forgets):
        async def messages_expired(self, session, ids):
            heard.append((self.name, "expired", ids))

    heard = []
    agent = await begin(extensions=[Forgets(), Keeps()])
    for text in ("One", "Two", "/undo"):
        await agent.ask(text)
    await days_pass(agent, 5)
    assert sorted(heard) == [
        ("Forgets", "withdrawn", [1, 2]),
        ("Forgets", "withdrawn", [3, 4]),
        ("Keeps", "expired", [1, 2]),
        ("Keeps", "withdrawn", [3, 4]),
    ]


async def test_the_files_are_rewritten_once_a_week_and_only_after_a_removal(begin, days_pass, clock, monkeypatch):
    async def purge():
        rewrites.append(round((clock.now() - began) / DAY))

    agent, rewrites, began = await begin(), [], clock.now()
    monkeypatch.setattr(agent._engine.db, "purge", purge)
    for _ in range(4):
        await agent.ask("Hello")
        await days_pass(agent, 1)
    await days_pass(agent, 18)
    assert rewrites == [5, 12]


async def test_the_command_shows_what_would_go_and_removes_nothing(cli, start, model, capsys):
    agent = await start(model)
    await agent.sessions.add(KEY, turns([time.time() - days * DAY for days in (50, 20, 1)]))
    cli.configure(None, retention_days=False)
    with pytest.raises(ConfigError, match="is not set"):
        await asyncio.to_thread(retention, config_path=cli.config)
    cli.configure(None, retention_days=30)
    await asyncio.to_thread(retention, config_path=cli.config)
    shown, tried = capsys.readouterr(), await cli("retention", "--days", 10, "--json")
    assert KEY in shown.out and "Keeping 30 days would remove 2 messages" in shown.out
    assert json.loads(tried.out)["sessions"] == [{"session": KEY, "messages": 4, "files": 0, "summaries": 0}]
    assert len(await asked(agent)) == 3


@pytest.mark.parametrize("days", [0, -1, 0.5, True, "soon"])
def test_a_number_of_days_that_makes_no_sense_is_refused(days):
    with pytest.raises(ConfigError, match="retention_days"):
        Runtime(ScriptedModel(), retention_days=days)


async def test_what_is_kept_for_repeating_a_request_with_no_session_goes_too(begin, model, days_pass, stored_bytes):
    def look() -> str:
        """Look."""
        return "zq1old"

    agent = await begin(tools=[look])
    model.steps.extend(["zq2old", call("look"), *[ModelError("down", status=503)] * 4])
    for key in "ab":
        with await agent.bus.request(said("Go", chat=key, message_id=key, history=())) as exchange:
            await exchange.reply()
    assert b"zq1old" in stored_bytes() and b"zq2old" in stored_bytes()
    await days_pass(agent, 5)
    assert b"zq1old" not in stored_bytes() and b"zq2old" not in stored_bytes()
