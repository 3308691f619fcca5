"""What a person said in a direct chat reaches nobody else, and an erasure leaves nothing of it."""

import json
import random
import re
import sqlite3
from contextlib import closing

import pytest

from agentloop import Context, InboundMessage
from agentloop.sessions.transcript import Message
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import bytes_under, said, transcript, until

MARKER = re.compile(r"zq\d+x")
PEOPLE = ("test:ann", "test:bo", "test:cy", "other:ann")


def repeat_all(request):
    """The worst helper: its summaries, open threads and facts hold every marker that it was shown."""
    markers = " ".join(dict.fromkeys(MARKER.findall(request.text)))
    return f"Heard of word {markers}.\nGoal: word {markers}"


def pry(request):
    """The worst model: it searches, tries handles, sends a subagent to do the same, and repeats all that it sees."""
    last, offered = request.messages[-1], {each.name for each in request.tools}
    if last.role == "user" and (asked := re.search(r"pry (\d+)$", last.content)):
        near = int(asked[1])
        calls = [call("recall", query="word"), *(call("recall", handle=f"m{near + step}") for step in range(6))]
        return calls + [call("spawn", task=f"pry {near + 6}"), call("forget", fact=near % 9)] * ("spawn" in offered)
    return "Saw " + " ".join(dict.fromkeys(MARKER.findall(request.text)))


@pytest.mark.parametrize("seed", range(6))
async def test_nothing_crosses_between_people_and_groups(start, clock, seed):
    chance, model = random.Random(seed), ScriptedModel(default=pry)
    helper = ScriptedModel(default=repeat_all)
    agent = await start(model, helper_model=helper, policy={}, session_ttl_minutes=1, compaction={"block_turns": 2})
    audience, spoken_to, first_said_in, crossings = {each: each for each in PEOPLE}, {}, {}, 0
    for number in range(70):
        person, group = chance.choice(PEOPLE), chance.choice([None, None, None, "g1", "g2"])
        channel, sender = person.split(":")
        listeners, marker = f"{channel} {group}" if group else person, f"zq{number}x"
        text = chance.choice(
            [f"I prefer the word {marker}", f"/remember The word {marker}", f"A word, {marker}", "/memory", "/compact"]
            + [f"pry {chance.randrange(1, 2 + number * 4)}"] * 2
        )
        role, thread = chance.choice(["owner", "member"]), chance.choice("12")
        message = InboundMessage(channel, sender, group or sender, text, thread_id=thread, group=bool(group), role=role)
        key = (await agent.bus.publish_inbound(message)).address.key
        spoken_to[marker], first_said_in[marker] = listeners, key
        await agent.settle()
        clock.advance(chance.choice([5, 5, 70]))
        seen = [each.text for each in model.requests] + [each.content for each in await agent.bus.collect(key)]
        seen += [each.text for each in await agent.memory.search("word", session=key, limit=100)]
        await agent.settle()
        found = set(MARKER.findall(" ".join(seen)))
        assert {audience.get(each, each) for each in map(spoken_to.get, found)} <= {audience.get(listeners, listeners)}
        for request in helper.requests:
            assert len({audience.get(spoken_to[each], spoken_to[each]) for each in MARKER.findall(request.text)}) <= 1
        crossings += sum(first_said_in[each] != key for each in found)
        model.requests.clear()
        if number == 40:
            await agent.memory.link("test:ann", "other:ann")
            audience["other:ann"] = "test:ann"
    assert crossings > 20 and model.refusals == []


async def test_linked_identities_share_their_memory_until_they_are_unlinked(cli, model_server):
    cli.configure(await model_server(default="OK."))
    _, api = await cli.serve()
    await api.ask("/remember Likes tea", user="ann")
    await cli("people", "link", "cli:user", "http:ann")
    assert "Likes tea" in (await cli("-m", "/memory")).out
    assert (await cli("people", "list")).out == "cli:user, http:ann\n"
    await cli("people", "unlink", "http:ann")
    assert "Nothing" in (await cli("-m", "/memory")).out
    assert "channel:sender_id" in (await cli("people", "link", "ann", "cli:user", code=2)).err


async def test_an_erasure_reaches_imports_and_a_call_in_flight(start, clock, tmp_path):
    agent = await start(ScriptedModel(default="OK."), helper_model=ScriptedModel(held := Hold("Likes zq1x")))
    await agent.sessions.add("app:ann", [Message("user", "zq1x")])
    await agent.sessions.add("app:old", [Message("user", "zq1x")], person="app:ann")
    await agent.ask("I prefer zq1x", person="ann")
    await agent.settle()
    clock.advance(5)
    await held.reached.wait()
    assert (await agent.memory.erase("app:ann")).counts["sessions"] == 3
    held.release()
    await agent.settle()
    assert b"zq1x" not in bytes_under(tmp_path / "data")
    assert [person for person, _ in await agent.sessions.usage("person")] == [None]


async def test_an_erasure_takes_a_person_out_of_a_group_and_leaves_the_others(start, tmp_path):
    async def notify(ctx: Context) -> str:
        await ctx.send("About zq1x")
        return "sent"

    model, helper = ScriptedModel(default="OK."), ScriptedModel(default=repeat_all)
    agent = await start(model, helper_model=helper, tools=[notify], policy={})

    async def say(sender, text, *steps):
        model.steps.extend(steps)
        await agent.bus.publish_inbound(said(text, sender, group=True))
        await agent.settle()

    await say("ann", "I prefer the word zq1x", call("notify"), "Yes, zq1x.")
    await say("ann", "/retry", call("schedule", prompt="zq1x", in_minutes=5), call("spawn", task="zq1x"))
    await say("ann", "/remember zq1x it is")
    await say("bo", "I prefer the word zq2x", call("recall", query="word"))
    await say("bo", "/compact")
    await agent.memory.flush()
    exported = json.dumps(await agent.memory.export("test:ann"))
    assert set(MARKER.findall(exported)) == {"zq1x"} and "zq1x it is" in exported
    receipt = await agent.memory.erase("test:ann")
    assert (receipt.counts["facts"], receipt.counts["summaries"], receipt.counts["schedules"]) == (2, 1, 1)
    assert b"zq1x" not in bytes_under(tmp_path / "data")
    assert (await transcript(agent, "test:room"))[0] == ("user", "I prefer the word zq2x")
    assert len(await agent.memory.facts()) == 1 and (await agent.sessions.health()).coverage_faults == []


@pytest.mark.sqlite_only
async def test_a_person_is_erased_to_the_last_byte_while_serve_runs(cli, model_server):
    server = await model_server(default=lambda request: "Heard " + " ".join(MARKER.findall(request.text)[-1:]))
    cli.configure(server, tools={"member": {"write_file": "allow"}}, limits={"messages_per_minute": None})
    _, api = await cli.serve()
    for number in range(12):
        await api.ask(f"I prefer zq1x with {number} " + "filler zq1x " * 40 * number, "a", key=str(number), user="ann")
        await api.ask(f"Hello zq2x {number}", "b", user="bo")
    server.model.steps.append(call("write_file", path="notes.txt", content="zq1x"))
    for text in ("Write it down", "/compact", "/remember zq1x", "/memory"):
        await api.ask(text, "a", key=text, user="ann")
    await cli("memory", "flush")
    exported = json.loads((await cli("memory", "export", "--person", "http:ann")).out)
    assert len(exported["sessions"][0]["messages"]) == 28 and exported["files"][0]["path"] == "notes.txt"
    await cli("memory", "forget", "--person", "http:ann", "--all", code=2)

    server.model.steps.append(held := Hold())
    running = await api.create("One more zq1x", "a", user="ann", stream=True)
    await until(held.reached.is_set)
    await cli("memory", "forget", "--person", "http:ann", "--all", "--yes")
    assert [each async for each in running]
    assert b"zq1x" not in bytes_under(cli.data)
    assert await api.ask("Hello", "b", user="bo") == "Heard zq2x"

    (receipt,) = json.loads((await cli("memory", "receipts", "--person", "http:ann", "--json")).out)
    assert (receipt["reason"], receipt["counts"]["messages"]) == ("request", 29) and "ann" not in str(receipt)
    with closing(sqlite3.connect(cli.data / "agentloop.db")) as store:
        assert store.execute("SELECT COUNT(*) FROM search_spaces WHERE name LIKE '%ann%'").fetchone() == (0,)
        for change in (
            "UPDATE erasures SET reason = 'x'",
            "DELETE FROM erasures",
            "REPLACE INTO erasures SELECT * FROM erasures",
        ):
            with pytest.raises(sqlite3.IntegrityError, match="never change"):
                store.execute(change)


async def test_an_erasure_reaches_the_kept_answer_of_a_request_with_no_session(start):
    agent = await start(ScriptedModel("About zq1x."))

    async def ask():
        return (await (await agent.bus.request(said("Hello", message_id="key", history=[]))).reply()).text

    assert await ask() == await ask() == "About zq1x."
    await agent.memory.erase("test:ann")
    assert "no longer kept" in await ask()
