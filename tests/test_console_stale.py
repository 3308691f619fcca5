"""What the console does when its page shows something that has changed since, and what it says of who is let in."""

import json

import pytest

from agentloop.platform import members
from agentloop.testing import ScriptedModel
from tests.consoles import case_steps, look

ANNA = "My daughter is called Anna."


async def roles(console):
    return [(each["person"], each["role"]) for each in await console.items("members")]


async def code_of(console, clock, sender="7"):
    await console.knock(sender, "Visitor", clock.now())
    return next(each["code"] for each in await console.get("pairing") if each["person"] == f"telegram:{sender}")


async def known(console):
    return [each["fact"]["text"] for each in await console.items("facts")]


async def test_turning_down_touches_only_the_request_that_was_shown(console_on, clock):
    console = await console_on(ScriptedModel())
    await console.post("pairing/approve", code=(code := await code_of(console, clock)), role="owner")
    assert "That request is gone" in (await console.post("pairing/turn-down", 404, code=code))["error"]
    assert await roles(console) == [("telegram:7", "owner")]
    await console.post("pairing/turn-down", code=(first := await code_of(console, clock, "8")))
    second = await code_of(console, clock, "8")
    await console.post("pairing/turn-down", 404, code=first)
    await console.post("pairing/approve", 400, code=first)
    assert [each["code"] for each in await console.get("pairing")] == [second]


async def test_revoking_touches_only_the_pairing_that_was_shown(console_on, clock):
    console = await console_on(ScriptedModel())
    shown = {"person": "telegram:7", "role": "member"}
    await console.post("pairing/approve", code=await code_of(console, clock))
    await console.post("pairing/revoke", **shown)
    code = await code_of(console, clock)
    await console.post("pairing/revoke", 404, **shown)
    await console.post("pairing/approve", code=code, role="owner")
    assert "has changed" in (await console.post("pairing/revoke", 404, **shown))["error"]
    assert await roles(console) == [("telegram:7", "owner")]


@pytest.mark.parametrize("in_chat", [False, True])
async def test_a_correction_of_only_case_and_punctuation_is_stored(console_on, in_chat):
    console = await console_on(ScriptedModel())
    for text in ("/remember my daughter is called anna", "/memory pin 1"):
        await console.agent.ask(text)
    if in_chat:
        await console.agent.ask(f"/memory correct 1 {ANNA}")
    else:
        await console.post("facts/correct", id=1, text=ANNA)
    assert [(each["fact"]["text"], each["fact"]["pinned"]) for each in await console.items("facts")] == [(ANNA, True)]


@pytest.mark.parametrize("corrected", [1, 2])
async def test_a_correction_that_rewords_another_fact_leaves_one_in_the_new_words(console_on, corrected):
    console = await console_on(ScriptedModel())
    for text in ("my daughter is called anna", "I have no children"):
        await console.agent.ask(f"/remember {text}")
    await console.post("facts/correct", id=corrected, text=ANNA)
    await console.post("facts/correct", id=3 - corrected, text=ANNA, status=200 if corrected == 1 else 404)
    assert await known(console) == [ANNA]


@pytest.mark.parametrize("first", ["Lives in Bergen", "lives in oslo."])
async def test_a_fact_that_was_corrected_in_another_tab_is_neither_corrected_nor_forgotten(console_on, first):
    console = await console_on(ScriptedModel())
    await console.agent.ask("/remember Lives in Oslo")
    await console.post("facts/correct", id=1, text=first)
    assert "replaced" in (await console.post("facts/correct", 404, id=1, text="Has moved abroad"))["error"]
    await console.post("facts/forget", 404, id=1)
    assert await known(console) == [first]


async def test_a_case_that_was_corrected_in_another_tab_is_neither_corrected_nor_forgotten(console_on):
    console = await console_on(ScriptedModel(*case_steps()), tools=[look], policy={}, experience={"enabled": True})
    await console.agent.ask("Deploy it")
    shown = {"id": 1, "generation": (await console.items("cases"))[0]["case"]["generation"]}
    await console.post("cases/correct", text="Back up first", **shown)
    assert "is corrected" in (await console.post("cases/correct", 400, text="Never deploy", **shown))["error"]
    await console.post("cases/forget", 400, **shown)
    new, old = (each["case"] for each in await console.items("cases"))
    assert (new["approach"], old["id"]) == ("Back up first", 1)
    await console.post("cases/forget", id=1, generation=old["generation"])


async def test_a_channel_that_lets_anyone_in_is_listed_first(console_on):
    console = await console_on(ScriptedModel())
    await console.db.write(members.guard, "telegram", ["*"], [])
    await console.db.write(members.guard, "slack", [], ["U1"])
    assert await roles(console) == [("telegram:*", "member"), ("slack:U1", "owner")]


@pytest.mark.sqlite_only
async def test_pair_list_says_that_anyone_is_let_in(cli, model_server):
    cli.configure(await model_server(), channels={"telegram": {"token": "1:unused", "allow_from": ["*"]}})
    assert "anyone is let in" in (await cli("pair", "list")).out
    assert [each["person"] for each in json.loads((await cli("pair", "list", "--json")).out)] == ["telegram:*"]
