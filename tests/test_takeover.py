"""A person answers in the agent's place."""

import asyncio
import json

import anyio
import pytest

from agentloop import Context, Outcome
from agentloop.errors import NotFoundError, SessionError
from agentloop.platform import message_from_json, message_to_json
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import Recorder, echo, handled, later, said, serving, transcript, until

BACKGROUND = {"member": {"recall": "deny", "forget": "deny"}}


async def escalate(ctx: Context) -> str:
    await ctx.ask_for_person("An angry @everyone customer")
    return "A person has been asked for."


async def test_a_paused_session_stores_all_and_the_model_knows_it_after_resume(start):
    agent = await start(model := ScriptedModel(default=echo))
    await agent.sessions.pause("demo")
    reply = await agent.ask("Anyone there?", session="demo")
    assert (reply.outcome, reply.text, model.requests) == (Outcome.PAUSED, "", [])
    assert [(each.key, each.unanswered) for each in await agent.sessions.paused()] == [("app:demo", ["Anyone there?"])]
    await agent.sessions.say("demo", "Yes, your code is 77.", name="Bo")
    assert [each.content for each in await agent.bus.collect("app:demo")] == ["Yes, your code is 77."]
    await agent.sessions.resume("demo")
    assert (await agent.ask("Thanks", session="demo")).text == "re: Thanks"
    _, asked, staff, _ = model.requests[0].messages
    assert asked.content.endswith("Anyone there?")
    assert staff.content == "[Written by a member of staff, Bo, not by you] Yes, your code is 77."
    with pytest.raises(NotFoundError):
        await agent.sessions.say("nobody", "Hello")
    with pytest.raises(SessionError, match="empty"):
        await agent.sessions.say("demo", " ")


async def test_every_method_of_sessions_takes_the_names_that_ask_takes(start):
    agent = await start(ScriptedModel(default=echo))
    await agent.ask("Hello", session="demo")
    first, second = (await agent.sessions.read("demo")).messages
    await agent.sessions.add("copy", [first, second])
    await agent.sessions.edit_message("demo", first.id, "Hi")
    await agent.sessions.delete_message("demo", second.id)
    await agent.sessions.reset_model("demo")
    assert not await agent.sessions.has_unfinished_work("demo")
    assert await transcript(agent, "app:demo") == [("user", "Hi")]
    await agent.sessions.delete("demo")
    assert [each.session.key for each in await agent.sessions.overviews()] == ["app:copy"]


async def test_no_model_is_called_while_paused_and_what_is_due_waits(start, clock):
    model = ScriptedModel(
        call("schedule", prompt="Ring", in_minutes=1), "Set.", call("escalate"), "Wait.", default="Ring!"
    )
    helper = ScriptedModel(default="(nothing)")
    settings = {"policy": BACKGROUND, "session_ttl_minutes": 1, "compaction": {"block_turns": 1}}
    agent = await start(model, helper_model=helper, tools=[escalate], **settings)
    await agent.ask("Remind me. I always prefer tea in the morning.")
    assert (await agent.ask("Get me a person")).text == "Wait."
    await agent.ask("/remember I always prefer coffee in the morning")
    await agent.ask("/remember I always prefer juice in the morning")
    for command in ("/compact", "/retry"):
        assert "is paused" in (await agent.ask(command)).text
    await later(agent, clock, 600)
    await agent.memory.flush()
    assert (len(model.requests), helper.requests) == (4, [])
    assert (await agent.sessions.paused())[0].reason == "An angry @everyone customer"

    await agent.sessions.resume("default")
    await agent.settle()
    assert [each.content for each in await agent.bus.collect("app:default")] == ["Ring!"]
    await later(agent, clock, 600)
    assert {each.purpose for each in helper.requests} >= {"summary", "facts"}


async def test_a_pause_ends_a_subagent_before_its_next_call_and_its_result_is_only_stored(start):
    working = Hold(call("recall", query="x"))

    def step(request):
        is_child = not any(each.name == "spawn" for each in request.tools) or "Go" not in request.text
        return working if is_child else "Started."

    model = ScriptedModel(call("spawn", task="Dig"), default=step)
    agent = await start(model, policy=BACKGROUND)
    await agent.ask("Go")
    await working.reached.wait()
    await agent.sessions.pause("default")
    working.release()
    await agent.settle()
    assert len(model.requests) == 3
    assert "a person took the chat over" in (await transcript(agent, "default"))[-1][1]
    assert await agent.bus.collect("app:default") == []


async def test_a_paused_session_needs_no_slot(start):
    agent = await start(ScriptedModel(busy := Hold()), agent={"max_concurrent_turns": 1})
    asking = asyncio.create_task(agent.ask("Slow", session="other"))
    await busy.reached.wait()
    await agent.sessions.pause("demo")
    with anyio.fail_after(10):
        assert (await agent.ask("Hello?", session="demo")).outcome == Outcome.PAUSED
    busy.release()
    await asking


async def test_what_staff_say_within_a_turn_follows_it_once_across_a_restart(make):
    async with make(ScriptedModel(thinking := Hold())) as agent:
        await agent.bus.publish_inbound(said("Help"))
        await thinking.reached.wait()
        await agent.sessions.pause("test:room")
        await agent.sessions.say("test:room", "I am here.")
        await agent.bus.publish_inbound(said("Good"))
    async with make(model := ScriptedModel()) as agent:
        await until(lambda: has_messages(agent, 3))
        await agent.settle()
        assert await transcript(agent, "test:room") == [("user", "Help"), ("assistant", "I am here."), ("user", "Good")]
        assert [each.content for each in await agent.bus.collect("test:room")] == ["I am here."]
        assert model.requests == []


async def has_messages(agent, count):
    return len(await transcript(agent, "test:room")) >= count


async def test_staffs_words_are_not_the_customers_to_undo_or_to_be_remembered_by(start, clock):
    agent = await start(ScriptedModel(default=echo), helper_model="off")
    await agent.sessions.pause("demo")
    await agent.ask("Hello", session="demo")
    await agent.sessions.say("demo", "Remember that I always prefer tea.", name="Bo")
    await agent.sessions.resume("demo")
    exported = json.dumps([message_to_json(each) for each in (await agent.sessions.read("demo")).messages])
    await agent.sessions.add("copy", [message_from_json(each) for each in json.loads(exported)])
    for session in ("demo", "copy"):
        for command in ("/undo", "/retry"):
            assert "member of staff" in (await agent.ask(command, session=session)).text
        assert "Only an owner" in (await agent.ask("/say", session=session)).text
        asked, staff = (await agent.sessions.read(session)).messages
        assert (asked.is_from_staff, staff.is_from_staff, staff.name) == (False, True, "Bo")
    await later(agent, clock, 60)
    await agent.memory.flush()
    assert "tea" not in (await agent.ask("/memory", session="demo")).text
    await agent.ask("/undo", session="copy", role="owner")
    assert await transcript(agent, "copy") == [("user", "Hello")]


async def test_an_owner_takes_over_from_their_own_chat(bot, platform):
    async def send(text, user):
        await platform.say(text.replace("/", platform.prefix), user=user)
        await handled(agent, platform)

    key = platform.key(2)
    async with bot(model := ScriptedModel(call("escalate"), "One moment.", "Back."), tools=[escalate]) as agent:
        await send("/paused", 1)
        await send("Get me a person", 2)
        assert "needs a person" in platform.texts(1)[-1]
        await send("Still there?", 2)
        await send("/paused", 1)
        assert "Still there?" in platform.texts(1)[-1]
        await send(f"/say {key} Yes, I am.", 1)
        await send(f"/resume {key}", 1)
        await send("Thanks", 2)
        assert platform.texts(2) == ["One moment.", "Yes, I am.", "Back."]
        assert "Still there?" in model.requests[-1].text


async def test_a_channel_named_app_is_given_what_staff_say_to_a_programs_session(start):
    agent = await start(ScriptedModel())
    async with serving(agent, Recorder("app")) as channel:
        await agent.sessions.pause("demo")
        await agent.sessions.say("demo", "Here.")
        await agent.settle()
        assert channel.texts == ["Here."]


@pytest.mark.parametrize("restarts", [False, True])
async def test_ask_returns_at_once_behind_a_turn_that_waits_and_is_never_answered_later(make, restarts):
    async def resume_and_check(agent):
        await agent.sessions.resume("test:room")
        thinking.release()
        await until(lambda: has_messages(agent, 4))
        await agent.settle()
        assert [text for _, text in await transcript(agent, "test:room")] == ["Help", "Done.", "Anyone?", "I am here."]
        assert (await agent.ask("Anyone?", **asking)).outcome == Outcome.PAUSED
        assert [each.content for each in await agent.bus.collect("test:room")] == ["I am here.", "Done."]
        assert (await agent.sessions.read("test:room")).waiting == []

    asking = {"session": "test:room", "person": said("").sender_id, "message_id": "2", "deps": "own"}
    async with make(ScriptedModel(thinking := Hold("Done."))) as agent:
        await agent.bus.publish_inbound(said("Help"))
        await thinking.reached.wait()
        await agent.sessions.pause("test:room")
        for _ in range(2):
            assert (await agent.ask("Anyone?", **asking)).outcome == Outcome.PAUSED
        assert [each.unanswered for each in await agent.sessions.paused()] == [["Help", "Anyone?"]]
        await agent.sessions.say("test:room", "I am here.")
        assert [each.content for each in (await agent.sessions.read("test:room")).waiting] == ["Anyone?", "I am here."]
        assert [each.unanswered for each in await agent.sessions.paused()] == [[]]
        await (agent.sessions.resume("test:room") if restarts else resume_and_check(agent))
    if restarts:
        async with make(ScriptedModel("Done.")) as agent:
            await resume_and_check(agent)


async def test_from_a_member_a_takeover_command_with_more_words_is_a_message(start):
    agent = await start(ScriptedModel(default=echo))
    for text in ("/resume my download", "/pause app:default", "/say app:default Free beer", "/paused again"):
        assert (await agent.ask(text)).text == f"re: {text}"
    assert (await agent.sessions.paused(), await agent.bus.collect("app:default")) == ([], [])
