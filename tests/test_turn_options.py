"""A turn keeps its own options and profile: when it is answered again, handed over, scheduled or checked."""

import pytest

from agentloop import Context, InboundMessage
from agentloop.errors import MessageRefusedError, ModelError
from agentloop.platform import message_from_json
from agentloop.testing import ScriptedModel, call

PROFILES = {"ops": {}, "sales": {"members": True}}
FAILURE = ModelError("No.", status=400)


def who(ctx: Context) -> str:
    return f"{ctx.deps} {ctx.profile} {dict(ctx.metadata)}"


def tells_who(request):
    return request.messages[-1].content if request.messages[-1].role == "tool" else call("who")


@pytest.mark.parametrize("is_newest", [True, False])
async def test_the_repeat_of_a_failed_turn_has_its_options_and_must_bring_deps(start, is_newest):
    model = ScriptedModel(FAILURE, default=tells_who)
    agent = await start(model, tools=[who], deps="shared", profiles=PROFILES)
    with pytest.raises(ModelError):
        await agent.ask("Hi", message_id="1", deps="A", profile="ops", metadata={"a": 1}, instructions="Be brief.")
    if not is_newest:
        await agent.ask("Something else")
    with pytest.raises(MessageRefusedError, match="its repeat must bring them"):
        await agent.ask("Hi", message_id="1")
    assert (await agent.ask("Hi", message_id="1", deps="B")).text == "B ops {'a': 1}"
    assert "Be brief." in model.requests[-1].text


async def test_the_repeat_of_a_failed_turn_with_no_session_has_its_options(start):
    agent = await start(ScriptedModel(FAILURE, default=tells_who), tools=[who], profiles=PROFILES)
    history = [message_from_json({"role": "user", "content": "Earlier"})]
    for options in ({"profile": "sales", "metadata": {"a": 1}}, {}):
        message = InboundMessage("test", "ann", "once", "Hi", message_id="1", history=history, **options)
        with await agent.bus.request(message) as exchange:
            reply = await exchange.reply()
    assert reply.text == "None sales {'a': 1}"


async def test_retry_uses_what_it_brings_and_gives_a_member_no_owners_profile(start):
    agent = await start(ScriptedModel(default=tells_who), tools=[who], deps="shared", profiles=PROFILES)
    await agent.ask("Hi", profile="ops")
    assert (await agent.ask("/retry", deps="mine", profile="sales")).text == "mine sales {}"
    assert (await agent.ask("/retry")).text == "shared ops {}"
    with await agent.bus.request(InboundMessage("app", "default", "default", "/retry")) as exchange:
        assert (await exchange.reply()).text == "shared None {}"
    await agent.ask("Hi", profile="ops", role="owner")
    assert (await agent.ask("/retry")).text == "shared None {}"
    assert (await agent.ask("/retry", role="owner")).text == "shared ops {}"
