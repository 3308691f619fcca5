"""Settled blocks, and what undoing, retrying, deleting and editing withdraw."""

import re
import sqlite3
from contextlib import closing

import pytest

from agentloop import Context
from agentloop.errors import ModelError, PromptTooLongError, SessionError
from agentloop.sessions.derived import Quote
from agentloop.sessions.transcript import Message
from agentloop.testing import Hold, ScriptedModel, call
from agentloop.tools.tool import Recalled
from tests.support import bytes_under, echo, results, said, transcript

KEY = "app:default"


def gist(request):
    """A summary that names all that it was written from."""
    return "S(" + " ".join(dict.fromkeys(re.findall(r"\bT\d+\b", request.text))) + ")"


@pytest.fixture
def models():
    return ScriptedModel(default=echo), ScriptedModel(default=gist)


@pytest.fixture
def blocks_of_two(start, models):
    return lambda **more: start(models[0], helper_model=models[1], compaction={"block_turns": 2}, **more)


async def chat(agent, numbers):
    for number in numbers:
        await agent.ask(f"T{number}")
        await agent.settle()


async def summaries(agent):
    assert (await agent.sessions.health()).coverage_faults == []
    return [each.text for each in (await agent.sessions.read(KEY)).summaries]


async def id_of(agent, text):
    return next(each.id for each in (await agent.sessions.read(KEY)).messages if each.content == text)


async def test_blocks_settle_once_there_are_two_and_never_end_on_the_newest_turn(blocks_of_two, models):
    agent, seen = await blocks_of_two(), []
    for number in range(1, 8):
        await chat(agent, [number])
        seen.append(len(await summaries(agent)))
    assert seen == [0, 0, 0, 1, 2, 2, 3]
    assert "S(" not in models[0].requests[-1].text and "T1" in models[0].requests[-1].text
    await agent.ask("/compact")
    assert await summaries(agent) == ["S(T1 T2)", "S(T3 T4)", "S(T5 T6)", "S(T7)"]
    assert len(models[1].requests) == 4


async def test_a_pass_settles_five_blocks_at_most(blocks_of_two):
    agent = await blocks_of_two()
    await agent.sessions.add(KEY, [Message(("user", "assistant")[n % 2], f"T{n // 2}") for n in range(60)])
    await agent.settle()
    assert await summaries(agent) == []
    await chat(agent, [30])
    assert await summaries(agent) == [f"S(T{n} T{n + 1})" for n in range(0, 10, 2)]


@pytest.mark.sqlite_only
@pytest.mark.slow
async def test_the_digest_stays_bounded_over_ten_thousand_turns(start):
    model = ScriptedModel(default="OK.", context_window=4000)
    agent = await start(model, helper_model=ScriptedModel(default="gist " * 30, context_window=1500))
    await agent.sessions.add(KEY, [Message(("user", "assistant")[n % 2], f"T{n // 2}") for n in range(20_000)])
    await chat(agent, range(3))
    stored = await agent.sessions.read(KEY)
    assert len(await summaries(agent)) > 100 and sum(len(each.text) for each in stored.digest) < 750 * 3.5
    assert model.refusals == []


async def test_undo_removes_the_last_turn_and_says_what_it_cannot(start, tmp_path):
    async def pay() -> str:
        return "paid"

    model = ScriptedModel("One.", call("pay"), "Two.", "Three.")
    agent = await start(model, tools=[pay])
    assert "no turn" in (await agent.ask("/undo")).text
    for text in ("First", "REGRETTED"):
        await agent.ask(text)
    assert (await agent.ask("/undo")).text == "Removed the last turn. What tools did is not undone. It used pay."
    assert await transcript(agent, KEY) == [("user", "First"), ("assistant", "One.")]
    await agent.__aexit__()
    assert b"REGRETTED" not in bytes_under(tmp_path / "data")


async def test_undo_does_not_reach_behind_a_fresh_start(start):
    agent = await start(ScriptedModel(default="OK."))
    for text in ("First", "/new"):
        await agent.ask(text)
    assert "no turn" in (await agent.ask("/undo")).text


async def test_retry_keeps_each_take_and_take_switches_between_them(make):
    model = ScriptedModel("Red.", "Green.", "Blue.", "OK.")
    async with make(model) as agent:
        await agent.ask("A colour?")
        assert [(await agent.ask("/retry")).text for _ in range(2)] == ["Green.", "Blue."]
    assert model.requests[0] == model.requests[1] == model.requests[2]
    async with make(model) as agent:
        assert (await agent.ask("/take")).text.startswith("Take 3 of 3")
        assert "no such take" in (await agent.ask("/take 4")).text
        for number, colour in [(1, "Red."), (3, "Blue."), (2, "Green."), (2, "Green.")]:
            assert (await agent.ask(f"/take {number}")).text.endswith(colour)
            assert await transcript(agent, KEY) == [("user", "A colour?"), ("assistant", colour)]
        await agent.ask("Thanks")
        assert "no other take" in (await agent.ask("/take")).text
    assert re.findall("Red|Green|Blue", model.requests[-1].text) == ["Green"]


async def test_a_retry_that_fails_or_is_stopped_leaves_the_old_answer(start):
    agent = await start(ScriptedModel("Red.", ModelError("down", status=400), held := Hold()))
    await agent.ask("A colour?", session="test:room", person="ann")
    with pytest.raises(ModelError):
        await agent.ask("/retry", session="test:room", person="ann")
    await agent.bus.publish_inbound(said("/retry"))
    await held.reached.wait()
    await agent.ask("/stop", session="test:room", person="ann")
    assert [(each.content, each.cut_short) for each in (await agent.sessions.read("test:room")).messages] == [
        ("A colour?", False),
        ("Red.", False),
    ]


async def test_a_retry_resumes_after_a_restart_and_answers_a_failed_turn(make):
    async with make(ScriptedModel(ModelError("down", status=400), held := Hold())) as agent:
        for text in ("A colour?", "/retry"):
            await agent.bus.publish_inbound(said(text))
        await held.reached.wait()
    async with make(ScriptedModel("Green.")) as agent:
        await agent.settle()
        assert await transcript(agent, "test:room") == [("user", "A colour?"), ("assistant", "Green.")]


async def test_in_a_group_the_last_turn_is_its_senders_and_a_retry_lends_no_rights(start):
    async def whoami(ctx: Context) -> str:
        return f"{ctx.person} {ctx.role}"

    model = ScriptedModel("No.", call("whoami"), "Yes.")
    agent = await start(model, tools=[whoami])
    await agent.ask("Do it", person="ann", group=True)
    for command in ("/undo", "/retry", "/take 1"):
        assert "Only its sender" in (await agent.ask(command, person="bo", group=True)).text
    await agent.ask("/retry", person="cy", role="owner", group=True)
    assert results(model.requests[-1]) == ["app:ann member"]


async def test_a_retry_at_the_tip_withdraws_nothing_even_while_a_block_is_written(blocks_of_two, models):
    agent = await blocks_of_two()
    await chat(agent, range(1, 5))
    models[1].steps.append(held := Hold(gist))
    await agent.ask("T5")
    await held.reached.wait()
    await agent.ask("/retry")
    held.release()
    await agent.settle()
    assert (await summaries(agent), len(models[1].requests)) == (["S(T1 T2)", "S(T3 T4)"], 2)


@pytest.mark.parametrize("command", ["/undo", "/retry"])
async def test_changing_a_compacted_turn_brings_its_block_back_and_withdraws_the_note(
    blocks_of_two, models, clock, command
):
    agent = await blocks_of_two(session_ttl_minutes=1)
    await chat(agent, range(1, 5))
    clock.advance(minutes=2)
    await agent.settle()
    assert await summaries(agent) == ["S(T1 T2)", "S(T3 T4)"]
    models[1].default = Hold()
    await agent.ask(command)
    await agent.ask("Next")
    request = models[0].requests[-1]
    assert "S(T1 T2)" in request.messages[0].content and request.messages[1].content.endswith("T3")
    assert ("T4" in request.text, "Resumed" in request.text, "S(T3" in request.text) == (
        command == "/retry",
        False,
        False,
    )


async def test_deleting_from_an_older_block_moves_no_mark_and_has_it_covered_again(blocks_of_two, models):
    agent = await blocks_of_two()
    await chat(agent, range(1, 6))
    await agent.ask("/compact")
    before = await agent.sessions.read(KEY)
    models[1].default = held = Hold(gist)
    for text in ("T3", "re: T3"):
        await agent.sessions.delete_message(KEY, await id_of(agent, text))
    await agent.ask("Next")
    assert "T3" not in models[0].requests[-1].text and "User: T4" in models[0].requests[-1].text
    held.release()
    await agent.settle()
    after = await agent.sessions.read(KEY)
    assert await summaries(agent) == ["S(T1 T2)", "S(T4)", "S(T5)"]
    assert (after.session.cleared_to, after.summaries[::2]) == (before.session.cleared_to, before.summaries[::2])


async def test_a_rollup_goes_with_any_of_its_messages(start):
    model = ScriptedModel(default="OK.", context_window=800)
    helper = ScriptedModel(default=lambda request: gist(request) + " and so on" * 16)
    agent = await start(model, helper_model=helper)
    for number in range(8):
        await agent.ask(f"T{number} " + "word " * 60)
        await agent.ask("/compact")
    first = (await agent.sessions.read(KEY)).digest[0]
    assert first.kind == "rollup" and "T0" in first.text
    await agent.sessions.edit_message(KEY, first.first_id, "T99")
    assert "T0" not in str((await agent.sessions.read(KEY)).digest)
    await agent.settle()
    await agent.ask("Next")
    assert "T99" in model.requests[-1].text and "T1" in model.requests[-1].text and await summaries(agent)


@pytest.mark.parametrize("size", [1, 2500])
async def test_a_summary_or_rendition_of_the_old_text_is_discarded(start, size):
    model = ScriptedModel(default="OK.", context_window=9000)
    helper = ScriptedModel(held := Hold(gist), default=gist)
    agent = await start(model, helper_model=helper, compaction={"block_turns": 1 if size == 1 else 0})
    for text in ("T1 " + "word " * size, "T2"):
        await agent.ask(text)
    await held.reached.wait()
    await agent.sessions.edit_message(KEY, 1, "T9")
    held.release()
    await agent.settle()
    await chat(agent, [3])
    assert "T1" not in str(await summaries(agent)) + model.requests[-1].text


async def test_a_summary_is_discarded_when_a_message_inside_its_range_changes(blocks_of_two, models):
    agent = await blocks_of_two()
    await chat(agent, range(1, 4))
    models[1].steps.append(held := Hold(gist))
    await agent.ask("T4")
    await held.reached.wait()
    for text in ("T2", "re: T2"):
        await agent.sessions.edit_message(KEY, await id_of(agent, text), "T9")
    held.release()
    await chat(agent, [5])
    assert await summaries(agent) == ["S(T1 T9)", "S(T3 T4)"]


async def test_an_edit_withdraws_the_renditions_of_the_old_text(start):
    model = ScriptedModel(default="OK.", context_window=9000)
    agent = await start(model, helper_model=ScriptedModel(default=gist), compaction={"block_turns": 0})
    await agent.ask("T1 " + "word " * 2500)
    await chat(agent, [2, 3])
    assert "S(T1)" in model.requests[-1].text
    await agent.sessions.edit_message(KEY, 1, "T9 " + "word " * 2500)
    await chat(agent, [4, 5])
    assert "S(T9)" in model.requests[-1].text and "T1" not in model.requests[-1].text


async def test_no_kept_turn_is_in_the_digest_too(start, models, clock):
    settings = {"block_turns": 2, "keep_recent_turns": 2}
    agent = await start(models[0], helper_model=models[1], compaction=settings, session_ttl_minutes=1)
    await chat(agent, range(1, 6))
    clock.advance(minutes=2)
    await agent.settle()
    assert await summaries(agent) == ["S(T1 T2)", "S(T3)"]


async def test_compact_does_not_wait_for_a_block_that_is_being_written(blocks_of_two, models):
    agent = await blocks_of_two()
    await chat(agent, range(1, 4))
    models[1].steps.append(held := Hold())
    await agent.ask("T4")
    await held.reached.wait()
    assert (await agent.ask("/compact")).text == "Compacted 8 messages."


async def test_status_shows_a_block_whose_summary_failed(blocks_of_two, models):
    models[1].default = ModelError("down", status=400)
    await chat(agent := await blocks_of_two(), range(1, 5))
    assert "1 failed" in (await agent.ask("/status")).text


async def test_a_failed_retry_brings_back_the_take_that_was_chosen(start):
    agent = await start(ScriptedModel("Red.", "Green.", ModelError("down", status=400)))
    for text in ("A colour?", "/retry", "/take 1"):
        await agent.ask(text)
    with pytest.raises(ModelError):
        await agent.ask("/retry")
    assert (await transcript(agent, KEY))[-1] == ("assistant", "Red.")


async def test_takes_of_a_turn_that_was_steered_keep_its_order(start):
    agent = await start(ScriptedModel(held := Hold(call("nothing")), "Red.", "Green."))
    await agent.bus.publish_inbound(said("A colour?"))
    await held.reached.wait()
    await agent.bus.publish_inbound(said("A warm one"))
    held.release()
    await agent.settle()
    before = await transcript(agent, "test:room")
    for text in ("/retry", "/take 1"):
        await agent.ask(text, session="test:room", person="ann")
    assert await transcript(agent, "test:room") == before


async def test_a_message_that_was_set_aside_stays_behind_a_fresh_start(start):
    agent = await start(ScriptedModel(default="OK.", context_window=1000))
    with pytest.raises(PromptTooLongError):
        await agent.ask("word " * 5000)
    await agent.ask("/new")
    assert "no turn" in (await agent.ask("/retry")).text


async def test_a_repeated_request_does_not_get_an_answer_that_was_deleted(start):
    agent = await start(ScriptedModel("REGRETTED", "KEPT"))

    async def request(key):
        with await agent.bus.request(said("Hello", message_id=key)) as exchange:
            return (await exchange.reply()).text

    assert [await request(key) for key in "ab"] == ["REGRETTED", "KEPT"]
    await agent.sessions.delete_message("test:room", 2)
    assert "no longer kept" in await request("a") and await request("b") == "KEPT"


async def test_a_result_is_blanked_if_what_it_repeats_changed_while_the_tool_ran(start):
    async def quote() -> Recalled:
        await agent.sessions.edit_message(KEY, 1, "Other words")
        return Recalled("REGRETTED", (Quote("messages", 1, "content", "REGRETTED"),))

    model = ScriptedModel("OK.", call("quote"), "Done.")
    agent = await start(model, tools=[quote])
    for text in ("REGRETTED", "Go"):
        await agent.ask(text)
    assert "REGRETTED" not in model.requests[-1].text


async def test_a_call_and_its_result_are_deleted_together_and_so_is_a_recalled_copy(start):
    async def look(what: str) -> str:
        return f"SEEN-{what}"

    model = ScriptedModel([call("look", what="a"), call("look", what="b")], call("recall", handle="m3"), default="OK.")
    agent = await start(model, tools=[look], policy={})
    await agent.ask("Look")
    assert await agent.sessions.delete_message(KEY, 3) == 1
    await agent.ask("Next")
    assert "SEEN-a" not in model.requests[-1].text and len(model.requests[-1].messages[2].tool_calls) == 1
    assert await agent.sessions.delete_message(KEY, 2) == 2
    await agent.ask("Next")
    assert "SEEN" not in model.requests[-1].text and model.refusals == []


async def test_a_running_turn_keeps_its_own_messages_and_stops_seeing_a_deleted_one(start):
    model = ScriptedModel("OK.", held := Hold(call("nothing")), "Done.")
    agent = await start(model)
    for text in ("REGRETTED", "Go"):
        await agent.bus.publish_inbound(said(text, sender=text, group=True))
    await held.reached.wait()
    with pytest.raises(SessionError, match="has not ended"):
        await agent.sessions.delete_message("test:room", 3)
    await agent.sessions.delete_message("test:room", 1)
    held.release()
    await agent.settle()
    assert "REGRETTED" not in model.requests[-1].text


async def test_messages_are_deleted_over_http_and_from_the_command_line(cli, model_server):
    cli.configure(await model_server(default=echo))
    _, api = await cli.serve()
    await api.ask("Hello")

    async def status(method, path, **query):
        async with api.http.request(method, path, params={"session_id": "s", **query}) as response:
            return response.status, await response.json()

    question, answer = (await status("GET", "/v1/messages"))[1]["data"]
    assert (await status("DELETE", f"/v1/messages/{question['id']}", user="another"))[0] == 403
    assert [(await status("DELETE", f"/v1/messages/{question['id']}"))[0] for _ in range(2)] == [200, 404]
    assert "not undone" in (await cli("sessions", "delete", "http:s", "--message", answer["id"])).out
    assert await cli.stored("http:s") == []


@pytest.mark.parametrize(
    ("damage", "fault"),
    [
        ("DELETE FROM summaries WHERE id = 2", "no summary covers the messages before #9"),
        ("DELETE FROM summaries WHERE id = 3", "no summary covers the messages after #8"),
        ("UPDATE summaries SET first_id = 4 WHERE id = 2", "overlaps"),
        ("DELETE FROM messages WHERE id = 4", "rests on a message that is gone"),
        ("UPDATE summaries SET rolled_into = 99 WHERE id = 1", "missing from the digest"),
    ],
)
@pytest.mark.sqlite_only
async def test_broken_coverage_is_found(blocks_of_two, tmp_path, cli, model_server, damage, fault):
    agent = await blocks_of_two()
    await chat(agent, range(1, 6))
    await agent.ask("/compact")
    with closing(sqlite3.connect(tmp_path / "data" / "agentloop.db")) as store, store:
        store.execute(damage)
    assert fault in (await agent.sessions.health()).coverage_faults[0]
    if fault == "overlaps":
        cli.configure(await model_server(default="OK."))
        assert f"failed  store: {KEY}: the summary of #4 to #8 overlaps" in (await cli("doctor", code=1)).out
