import asyncio
import json
from dataclasses import dataclass
from typing import Literal, NotRequired, TypedDict

import pytest
from pydantic import BaseModel, field_validator

from agentloop import Outcome, TextDelta, TextReset
from agentloop.errors import ConfigError, OutputError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import said, transcript

VALID = '{"topic": "billing", "urgent": true}'


class Triage(BaseModel):
    topic: Literal["billing", "other"]
    urgent: bool


@dataclass
class Ticket:
    topic: str
    urgent: bool


class Place(TypedDict):
    city: str
    zip: NotRequired[int]


class Trip(TypedDict, total=False):
    start: Place
    stops: list[Place] | None
    then: "Trip"


TRIP = {"start": {"city": "Oslo"}, "stops": [{"city": "Bergen", "zip": 5003}], "then": {"stops": None}}


@pytest.mark.parametrize(
    ("kind", "wrong", "right", "value"),
    [
        (Triage, '{"topic": "cats", "urgent": true}', VALID, Triage(topic="billing", urgent=True)),
        (Ticket, '{"topic": "billing"}', VALID, Ticket("billing", True)),
        (Trip, '{"then": {"stops": [{"zip": 1}]}}', json.dumps(TRIP), TRIP),
        (list[Place], '{"city": "Oslo"}', '[{"city": "Oslo"}]', [{"city": "Oslo"}]),
    ],
)
async def test_each_kind_of_type_is_checked_and_returned_after_tools(start, kind, wrong, right, value):
    def look(near: Place):
        return near["city"]

    agent = await start(model := ScriptedModel(call("look", near={"city": "Oslo"}), wrong, right), tools=[look])
    for _ in range(2):
        assert (await agent.ask("Sort it", output=kind, message_id="1")).output == value
    assert [bool(each.output and each.tools) for each in model.requests] == [True] * 3
    assert ("tool", "Oslo") in await transcript(agent, "default")


async def test_json_is_found_however_it_is_wrapped(start):
    draft = '{"topic": "other", "urgent": false, "why": "a first thought"}'
    texts = [f"```json\n{VALID}\n```", f"Sure [1]: {VALID} Anything else?", f"<think>{draft}</think>{VALID}"]
    agent = await start(ScriptedModel(*texts))
    assert [(await agent.ask("Sort it", output=Ticket)).output for _ in texts] == [Ticket("billing", True)] * 3


async def test_an_invalid_answer_goes_back_twice_and_then_raises(start):
    agent = await start(model := ScriptedModel("No.", '{"topic": "billing"}', '{"topic": 1}', "Hello."))
    for _ in range(2):
        with pytest.raises(OutputError, match="topic: Input should be"):
            await agent.ask("Sort it", output=Triage, message_id="1")
    _, second, third = (each.messages[-1].content for each in model.requests)
    assert "it holds no JSON" in second
    assert "urgent: Field required" in third
    assert (await agent.ask("Just talk")).output is None
    assert model.requests[-1].output is None
    assert "JSON" not in model.requests[-1].messages[-1].content


async def test_the_types_own_validator_is_heeded_and_a_retry_has_its_corrections_afresh(start):
    class Even(BaseModel):
        number: int

        @field_validator("number")
        @classmethod
        def check(cls, number):
            if number % 2:
                raise ValueError("it must be even")
            return number

    agent = await start(model := ScriptedModel(*(json.dumps({"number": each}) for each in (1, 3, 2, 5, 7, 4))))
    assert (await agent.ask("Pick one", output=Even)).output.number == 2
    assert "it must be even" in model.requests[1].messages[-1].content
    assert (await agent.ask("/retry", output=Even)).output.number == 4
    assert "it must be even" not in model.requests[3].text


async def test_a_stream_voids_the_invalid_text_and_ends_with_the_value(start):
    agent, shown = await start(ScriptedModel("Let me think.", VALID)), ""
    async for event in agent.stream("Sort it", output=Ticket):
        shown = "" if isinstance(event, TextReset) else shown + (event.text if isinstance(event, TextDelta) else "")
    assert (shown, event.output) == (VALID, Ticket("billing", True))


@pytest.mark.parametrize("correction_was_stored", [True, False])
async def test_corrections_are_counted_across_a_restart_with_no_caller(make, start, correction_was_stored, monkeypatch):
    hold = Hold()
    with monkeypatch.context() as patch:
        if not correction_was_stored:
            patch.setattr("agentloop.turn.loop.TurnLoop._correct", lambda _, fault: hold(fault))
        async with make(ScriptedModel("No.", hold)) as agent:
            asking = asyncio.create_task(agent.ask("Sort it", output=Triage, message_id="1"))
            await hold.reached.wait()
    await asyncio.gather(asking, return_exceptions=True)
    agent = await start(model := ScriptedModel(default='{"topic": "billing"}'))
    await agent.settle()
    assert ["not valid" in each.messages[-1].content for each in model.requests] == [True, True]
    with pytest.raises(OutputError, match="'urgent' is a required property"):
        await agent.ask("Sort it", output=Triage, message_id="1")


async def test_a_channels_message_takes_a_type_too(start):
    agent = await start(ScriptedModel("No.", VALID))
    await agent.bus.publish_inbound(said("Sort it", output=Triage))
    await agent.settle()
    assert [each.content for each in await agent.bus.collect("test:room")] == [VALID]


async def test_a_command_has_no_output_and_a_turn_out_of_steps_raises(start):
    agent = await start(ScriptedModel(call("missing")), agent={"max_steps": 1})
    reply = await agent.ask("/help", output=Triage)
    assert (reply.outcome, reply.output) == (Outcome.COMMAND, None)
    with pytest.raises(OutputError, match="max_steps"):
        await agent.ask("Sort it", output=Triage)


async def test_what_json_cannot_describe_is_refused_before_anything_is_stored(start):
    agent = await start(ScriptedModel())
    for kind in (asyncio.Event, {"type": "object"}, Ticket("billing", True), "Triage"):
        with pytest.raises(ConfigError, match="output"):
            await agent.ask("Sort it", output=kind)
    assert await agent.sessions.overviews() == []


@pytest.mark.parametrize(
    ("output", "answers", "value"),
    [
        (bool, ["```json\ntrue\n```"], True),
        (str, ['It is:\n```\n"a"\n```\nSee [1].'], "a"),
        (dict[str, int], ['I found {"order": 7, "items": 12}. So:\n```json\n{"a": 1}\n```\nNot {"b": 2}.'], {"a": 1}),
        (dict[str, int], ['I found {"order": 7, "items": 12}, so {"a": 1} [1]'], {"a": 1}),
        (dict[str, int], ['I found {"order": 7}, so {"a": "many"}', '{"a": 2}'], {"a": 2}),
    ],
)
async def test_the_answer_is_the_fenced_or_last_value_and_never_a_quoted_one(start, output, answers, value):
    agent = await start(ScriptedModel(*answers))
    assert (await agent.ask("Sort it", output=output)).output == value
