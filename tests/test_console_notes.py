"""Stored notes go with what they quote, and survive what the rest of the store does."""

import shutil
import uuid

import pytest

from agentloop import Command, Context
from agentloop.testing import ScriptedModel, call
from tests.consoles import OWN_CHAT, case_steps, look
from tests.support import until

KEY = "console:default"
QUIET = {"memory": {"capture": "off"}}


async def say(console, *texts):
    for text in texts:
        await console.post("chat", text=text, id=uuid.uuid4().hex)
        await console.agent.settle()


async def noted(console):
    return [f"{each.command} {each.text}" for each in await console.agent.admin.chat.notes(KEY)]


async def quoting(console, word):
    return [each.split()[0] for each in await noted(console) if word in each]


@pytest.mark.parametrize("removal", ["/forget 1", "/forget zq1quince", "/memory forget zq1quince", None])
async def test_a_forgotten_fact_leaves_no_trace_in_a_note(console_on, stored_bytes, removal):
    console = await console_on(ScriptedModel(), **QUIET)
    await say(console, "/remember I grow zq1quince", "/remember I keep bees", "/memory pin zq1quince", "/memory")
    assert await quoting(console, "zq1quince") == ["/remember", "/memory", "/memory"]
    await (say(console, removal) if removal else console.agent.admin.facts.forget(1))
    assert await quoting(console, "zq1quince") == []
    assert await quoting(console, "bees") == ["/remember"]
    assert len(await quoting(console, "Forgot #1")) == bool(removal)
    await console.agent.settle()
    await until(lambda: b"zq1quince" not in stored_bytes())
    await console.agent.sessions.delete(KEY)
    assert not await console.db.read(lambda tx: tx.rows("SELECT * FROM sources WHERE derived_table = 'notes'"))


async def test_a_corrected_fact_leaves_only_its_new_text_in_the_notes(console_on):
    console = await console_on(ScriptedModel(), **QUIET)
    await say(console, "/remember I grow quinces", "/memory", "/memory correct 1 I grow pears")
    assert (await quoting(console, "quinces"), await quoting(console, "pears")) == ([], ["/memory"])
    await console.agent.admin.facts.correct(2, "I grow figs")
    assert await quoting(console, "pears") == []


async def test_a_fact_that_goes_while_a_command_runs_is_not_noted(console_on, monkeypatch):
    async def forget_meanwhile(_):
        await console.agent.admin.facts.forget(1)
        return []

    console = await console_on(ScriptedModel(), **QUIET)
    await say(console, "/remember I grow quinces")
    monkeypatch.setattr("agentloop.extensions.memory.chat_facts.ChatFacts.open_threads", forget_meanwhile)
    await say(console, "/memory")
    assert await quoting(console, "no longer kept") == ["/remember", "/memory"]


@pytest.mark.parametrize("change", ["delete 1", "correct 1 Back up first"])
async def test_a_deleted_or_corrected_case_leaves_the_notes(console_on, change):
    console = await console_on(
        ScriptedModel(*case_steps()), tools=[look], policy={}, experience={"enabled": True}, **QUIET
    )
    await say(console, "Deploy", "/experience", "/experience show 1", "/experience export", "/experience share 1")
    assert len(await quoting(console, "billing")) == 4
    await say(console, f"/experience {change}")
    assert await quoting(console, "billing") == []


@pytest.mark.parametrize("removal", ["session", "message"])
async def test_an_owners_notes_about_another_chat_go_with_its_words(console_on, removal):
    async def escalate(ctx: Context, reason: str) -> str:
        await ctx.ask_for_person(reason)
        return "A person is coming."

    model = ScriptedModel(call("escalate", reason="A rash"), "One moment.")
    console = await console_on(model, tools=[escalate], policy={"member": {"escalate": "ask"}}, **QUIET)
    agent = console.agent
    await say(console, "/help")
    turn = agent.stream("I itch", session="ann")
    await anext(turn)
    await until(agent.approvals.pending)
    await console.post("chat", text="/approve 1")
    assert [event async for event in turn]
    await say(console, "/paused", "/say app:ann Is the rash red?")
    assert sorted(await quoting(console, "rash")) == ["/approve", "/paused", "/say", "None"]
    if removal == "session":
        await agent.sessions.delete("app:ann")
    else:
        asked = next(each for each in (await agent.sessions.read("app:ann")).messages if each.tool_calls)
        await agent.sessions.delete_message("app:ann", asked.id)
    assert await quoting(console, "rash") == []
    assert await quoting(console, "List the commands") == ["/help"]


async def test_erasing_a_person_withdraws_a_reply_that_quoted_them_without_a_name(console_on, stored_bytes):
    async def peek(_):
        return (await console.agent.sessions.read("app:ann")).messages[0].content

    console = await console_on(ScriptedModel("OK."), commands=[Command("peek", "Peek", peek)], **QUIET)
    await console.agent.ask("I have zq1mumps", session="ann", person="ann")
    await say(console, "/peek")
    assert await quoting(console, "zq1mumps") == ["/peek"]
    await console.agent.memory.erase("app:ann")
    assert await quoting(console, "no longer kept") == ["/peek"]
    assert b"zq1mumps" not in stored_bytes()


@pytest.mark.blank_database
async def test_notes_come_through_a_backup_or_a_move_with_what_they_rest_on(cli, make, tmp_path, database_url):
    async with make(ScriptedModel(default="OK."), database_url=None, **QUIET) as agent:
        await agent.admin.chat.keep_notes(KEY)
        for text in ("Hello", "/remember I keep 蜂", "/new", "/memory"):
            await agent.ask(text, **OWN_CHAT)
        before = await agent.admin.chat.notes(KEY)
    cli.configure(None)
    if database_url:
        await cli("move")
    else:
        await cli("backup", tmp_path / "copy.db")
        shutil.rmtree(cli.data)
        await cli("restore", tmp_path / "copy.db")
    async with make(ScriptedModel(), **QUIET) as agent:
        assert await agent.admin.chat.notes(KEY) == before and "蜂" in before[-1].text
        await agent.ask("/forget 1", **OWN_CHAT)
        after = await agent.admin.chat.notes(KEY)
    assert [each.command for each in after] == ["/remember", "/new", "/memory", "/forget 1"]
    assert "蜂" not in str(after)
