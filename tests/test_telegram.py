import asyncio

import pytest

from agentloop.testing import Hold, ScriptedModel, call
from tests.platforms import PNG, Telegram
from tests.support import echo, handled, later, transcript, until

pytestmark = pytest.mark.parametrize("platform", [Telegram], indirect=True)
TOPIC = {"chat": -100, "message_thread_id": 7, "is_topic_message": True}


async def test_an_update_is_confirmed_only_once_it_is_stored(platform, bot):
    async with bot(ScriptedModel(held := Hold("First."))) as agent:
        platform.server.say("One")
        await held.reached.wait()
        agent.shutdown(30)
        await until(lambda: not agent.bus.accepting)
        platform.server.say("Two")
        platform.server.say("/stop")
        await until(platform.texts)
        assert [update["message"]["text"] for update in platform.server.pending] == ["Two", "/stop"]
    async with bot(ScriptedModel("Second.")):
        await until(lambda: platform.texts() == ["Stopped the current task.", "Second."])


async def test_a_redelivered_command_takes_effect_once_and_a_fresh_one_is_obeyed(platform, bot):
    async with bot(ScriptedModel()) as agent:
        first = platform.server.say("/new")
        await handled(agent, platform)
    platform.server.redeliver(first)
    platform.server.say("/new")
    async with bot(ScriptedModel()) as agent:
        await handled(agent, platform)
    assert len(platform.texts()) == 2


@pytest.mark.parametrize("token", ["123456:secret-token", "777:another-bot"])
async def test_low_update_ids_are_answered_after_high_ones(platform, bot, clock, token):
    server = platform.server
    server.next_update_id = 900_000
    async with bot(ScriptedModel(default=echo)) as agent:
        first = server.say("High")
        await handled(agent, platform)
    clock.advance(days=8 * (token == server.token))
    same_id = {} if token == server.token else {"message_id": first["message_id"]}
    server.token, server.next_update_id = token, 12
    server.say("Low", **same_id)
    async with bot(ScriptedModel(default=echo)):
        await until(lambda: platform.texts() == ["re: High", "re: Low"])


async def test_topics_are_sessions_and_reply_chains_are_not(platform, bot):
    server = platform.server
    opening = {"message_id": 7, "date": 0, "chat": {"id": -100}, "from": server.bot, "forum_topic_created": {}}
    async with bot(ScriptedModel(default=echo)) as agent:
        server.say("not for the bot", reply_to_message=opening, **TOPIC)
        server.say("@Agent_Bot in the topic", reply_to_message=opening, **TOPIC)
        await handled(agent, platform)
        server.say("@agent_bot in a chain", chat=-100, message_thread_id=55)
        await handled(agent, platform)
        keys = {each.session.key for each in await agent.sessions.overviews()}
    assert keys == {"telegram:-100", "telegram:-100:7"}
    assert [(sent.thread, sent.text) for sent in server.chat(-100)] == [
        (7, "re: in the topic"),
        (None, "re: in a chain"),
    ]


async def test_commands_for_this_bot_are_obeyed_and_others_are_not(platform, bot, clock):
    server = platform.server
    async with bot(ScriptedModel(held := Hold())) as agent:
        server.say("@agent_bot work", **TOPIC)
        await held.reached.wait()
        for text in ("/stop@other_bot", "/dice", "@agent_bot_two hi"):
            server.say(text, **TOPIC)
        await until(lambda: platform.all_confirmed)
        await later(agent, clock, 1)
        assert server.texts(-100) == [] and server.calls[-1].method == "sendChatAction"
        server.say("/stop@AGENT_bot", **TOPIC)
        server.say("/start deep-link")
        await handled(agent, platform)
    assert server.texts(-100) == ["Stopped the current task."]
    assert "/help" in server.texts(1)[0]
    assert {each["command"] for each in server.commands} == {command.name for command in agent.commands}


async def test_a_reply_addresses_the_bot_and_brings_its_quote(platform, bot):
    server, model = platform.server, ScriptedModel("Take the ferry.", default="Ok.")
    async with bot(model) as agent:
        server.say("@agent_bot how?", chat=-100)
        await handled(agent, platform)
        server.say("Why?", chat=-100, reply_to_message=server.chat(-100)[0].as_message)
        await handled(agent, platform)
        other = server.say("It rains. It is cold.", chat=-100, user=8, name="Cy")
        server.say("@agent_bot true?", chat=-100, reply_to_message=other, quote={"text": "It rains.", "position": 0})
        await handled(agent, platform)
    assert model.requests[1].messages[-1].content.endswith("> You wrote: Take the ferry.\n\nWhy?")
    assert model.requests[2].messages[-1].content.endswith("> Cy wrote: It rains.\n\ntrue?")


@pytest.mark.parametrize("chat", [1, -100])
async def test_an_album_with_slow_downloads_is_one_turn(platform, bot, chat):
    server, model, arrived = platform.server, ScriptedModel(default="Three photos."), asyncio.Event()
    async with bot(model, agent={"when_busy": "queue"}) as agent:
        for number, caption in enumerate(["first", "@agent_bot second", "third"]):
            photo = server.photo(PNG + bytes([number]), delay=arrived if number else 0)
            server.say(chat=chat, photo=photo, caption=caption, media_group_id="album")
            await until(lambda: platform.all_confirmed)
        await until(lambda: sum(each.method == "getFile" for each in server.calls) == 2)
        arrived.set()
        await agent.settle()
    (request,) = model.requests
    assert [image.data[-1] for image in request.images] == [0, 1, 2]
    assert request.text.index("first") < request.text.index("second") < request.text.index("third")
    assert server.texts(chat) == ["Three photos."]


async def test_a_stop_does_not_wait_for_a_download(platform, bot):
    server = platform.server
    async with bot(ScriptedModel()) as agent:
        server.say(photo=server.photo(PNG, delay=asyncio.Event()))
        await until(lambda: any(each.method == "getFile" for each in server.calls))
        server.say("/stop")
        await handled(agent, platform)
    assert server.texts(1) == ["Stopped the current task."]


async def test_what_cannot_be_read_gets_a_plain_answer(platform, bot):
    server = platform.server
    async with bot(model := ScriptedModel()) as agent:
        server.say(video_note={"file_id": "v", "file_unique_id": "v", "duration": 3})
        server.say(document=server.document("huge.zip", b"x", size=30 * 2**20))
        server.fail("getFile", 500, "Internal Server Error", times=None)
        server.say(photo=server.photo(PNG))
        server.say(new_chat_title="Renamed")
        await handled(agent, platform)
    assert model.requests == []
    for text, cause in zip(server.texts(1), ["video message", "larger than 20 MB", "download failed"], strict=True):
        assert cause in text


async def test_a_group_keeps_its_history_when_it_becomes_a_supergroup(platform, bot):
    server, model = platform.server, ScriptedModel(held := Hold("Noted."), "Yes.")
    async with bot(model) as agent:
        server.say("@agent_bot MARKER", chat=-5)
        await held.reached.wait()
        server.migrate(-5, -1005)
        held.release()
        await handled(agent, platform)
        server.say("@agent_bot still there?", chat=-1005)
        await handled(agent, platform)
    assert "MARKER" in model.requests[-1].text
    assert server.texts(-1005) == ["Noted.", "Yes."]


async def test_a_move_is_also_learnt_from_a_refused_send(platform, bot):
    server = platform.server
    async with bot(ScriptedModel(held := Hold("Noted."))) as agent:
        server.say("@agent_bot hi", chat=-5)
        await until(lambda: held.reached.is_set() and platform.all_confirmed)
        server.migrate(-5, -1005)
        server.pending.clear()
        held.release()
        await agent.settle()
    assert server.texts(-1005) == ["Noted."]


async def test_anonymous_admins_bots_and_broken_updates_get_nothing(platform, bot):
    server, model = platform.server, ScriptedModel(default=echo)
    async with bot(model) as agent:
        server.say("@agent_bot hi", chat=-100, sender_chat={"id": -100, "type": "supergroup", "title": "Team"})
        server.say("hi", **{"from": {"id": 1, "is_bot": True, "first_name": "Bot"}})
        server.say("Your login code", user=777000)
        server.push(message={"text": "no chat"})
        server.say("/restart", forward_origin={"type": "hidden_user", "date": 0, "sender_user_name": "X"})
        await handled(agent, platform)
        assert (await transcript(agent, "telegram:1"))[0][1].endswith("wrote: /restart")
    assert "do not know you" in server.texts(-100)[0] and len(model.requests) == 1 and not server.texts(777000)


async def test_markdown_becomes_entities_and_no_text_is_lost(platform, bot):
    reply = "🙂 **bold** List<int> a || b || c\n\n<div>kept</div>\n\n[ping](tg://user?id=5) [site](https://x.test/a)"
    async with bot(ScriptedModel(reply)) as agent:
        await platform.say("Go")
        await handled(agent, platform)
    (sent,) = platform.chat()
    assert sent.text == "🙂 bold List<int> a || b || c\n\n<div>kept</div>\n\n[ping](tg://user?id=5) site"
    assert [(each["type"], each["offset"], each.get("url")) for each in sent.entities] == [
        ("bold", 3, None),
        ("text_link", 71, "https://x.test/a"),
    ]


@pytest.mark.parametrize("cause", ["another program is polling", "has a webhook"])
async def test_a_409_is_explained_and_polling_goes_on(platform, bot, logs, cause):
    server = platform.server
    if "webhook" in cause:
        server.webhook = "https://elsewhere.test/hook"
    else:
        server.fail("getUpdates", 409, "Conflict: terminated by other getUpdates request")
    async with bot(ScriptedModel("Hi."), connects=False):
        await until(lambda: any("409" in line and cause in line for line in logs))
        server.webhook = ""
        server.say("Hello")
        await until(platform.texts)


async def test_a_token_revoked_later_ends_nothing(platform, bot, logs):
    async with bot(ScriptedModel(default="Hi.")) as agent:
        platform.server.say("Hello")
        await handled(agent, platform)
        platform.server.token = "123456:replaced"
        platform.server.say("Hello?")
        await until(lambda: any("channels.telegram.token" in line for line in logs))
        assert agent.is_serving and (await agent.ask("Still there?")).text == "Hi."


PLACE = {"latitude": 48.5, "longitude": 9.25}
SEEN = [
    ({"poll": {"id": "9", "question": "Lunch?", "options": [{"text": "Yes"}]}}, "[Poll: Lunch?, Yes]"),
    ({"venue": {"title": "Mill", "location": PLACE}, "location": PLACE}, "[Venue: Mill, 48.5, 9.25]"),
    ({"contact": {"first_name": "Cy", "phone_number": "+123"}}, "[Contact: Cy, +123]"),
    ({"checklist": {"title": "Trip", "tasks": [{"id": 1, "text": "Pack"}]}}, "[Checklist: Trip, Pack]"),
    (
        {"rich_message": {"blocks": [{"text": ["Disk", {"type": "bold", "text": "full"}]}, {"photo": []}]}},
        "[Rich message: Disk, full, (photo left out)]",
    ),
    ({"text": "Alert", "reply_markup": {"inline_keyboard": [[{"text": "Mute"}]]}}, "[Buttons: Mute]"),
    ({"text": "See", "entities": [{"type": "text_link", "url": "https://x.test/"}]}, "[Link: https://x.test/]"),
]


async def test_what_a_message_shows_reaches_the_model_when_it_is_sent_forwarded_or_answered(platform, bot):
    server, origin = platform.server, {"type": "hidden_user", "date": 0, "sender_user_name": "Di"}
    async with bot(model := ScriptedModel(default="Ok.")) as agent:

        async def read(**fields):
            server.say(**fields)
            await handled(agent, platform)
            return model.requests[-1].messages[-1].content

        for fields, words in SEEN:
            earlier = {"message_id": 1, "chat": {"id": 1}, **fields}
            assert (await read(**fields)).endswith(words)
            assert (await read(forward_origin=origin, **fields)).endswith(words)
            assert (await read(text="Why?", reply_to_message=earlier)).endswith(f"{words}\n\nWhy?")
        assert "> Di, forwarded by the sender, wrote: Hi" in await read(text="Hi", forward_origin=origin)
        assert "[Left out: video]" in await read(text="Why?", external_reply={"origin": origin, "video": {}})


async def test_a_draft_that_shows_a_tool_is_silent_and_the_answer_is_not(platform, bot, clock):
    async def work() -> str:
        return await running(None)

    async with bot(ScriptedModel(call("work"), "Done."), tools=[work]) as agent:
        running = Hold()
        await platform.say("Go")
        await running.reached.wait()
        await later(agent, clock, 1)
        running.release()
        await agent.settle()
    sends = [each.params for each in platform.server.calls if each.method == "sendMessage"]
    assert [(each["text"][:5], each["disable_notification"]) for each in sends] == [("Using", True), ("Done.", False)]
