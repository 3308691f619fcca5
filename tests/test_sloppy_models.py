"""Small models wrap what was asked of them in reasoning, fences and sentences."""

import json
from typing import Annotated, Literal

import pytest
from pydantic import Field

from agentloop import LLMResponse, ToolCall
from agentloop.errors import ModelError
from agentloop.testing import ScriptedModel, call
from tests.support import Recorder, refusal, serving, use

pytestmark = pytest.mark.one_case_on_postgres

WRAPPINGS = [
    '<think>Perhaps {{"summary": "wrong, and longer than the right one, so that it would be taken first"}}</think>\n{}',
    "```\n{}\n```",
    "Sure! Here is the result:\n\n```json\n{}\n```\n\nLet me know if you need more.",
    "Here you go:\n{}\nI hope this helps.",
]
WRAPPED = pytest.mark.parametrize("wrapping", WRAPPINGS)
AROUND_JSON = pytest.mark.parametrize("wrapping", [*WRAPPINGS, "Voilà. {} C'est tout."])


async def show(
    text: str,
    path: str = ".",
    new_text: str = "unset",
    mode: Literal["a", "b"] = "a",
    count: Annotated[int, Field(gt=0)] | None = None,
    offset: int = 5,
    limit: int | None = 10,
    tags: tuple[str, ...] = ("all",),
    loud: bool = True,
) -> list:
    return [text, path, new_text, mode, count, offset, limit, tags, loud]


async def test_empty_optional_arguments_count_as_absent_unless_they_mean_something(start):
    agent = await start(model := ScriptedModel(), tools=[show])
    empty = call("show", text="", path="", new_text="", mode="", count=0, offset=0, limit=None, tags=[], loud=False)
    nulls = call("show", text="", path=None, count="", offset=None, loud="")
    assert [*map(json.loads, await use(agent, model, empty, nulls))] == [
        ["", ".", "", "a", None, 0, None, ["all"], False],
        ["", ".", "unset", "a", None, 5, 10, ["all"], True],
    ]


async def test_a_schedule_with_every_argument_filled_in(start):
    agent = await start(model := ScriptedModel(), policy={})
    filled = call("schedule", prompt="Stretch", every_minutes=90, in_minutes=0, at="", cron="", timezone="", id=0)
    assert (await use(agent, model, filled))[0].startswith("Added schedule 1")


async def test_wrapped_arguments_are_read_and_broken_ones_are_not(start):
    agent = await start(model := ScriptedModel(), tools=[show])
    plain = '{"text": "hi"}'
    good = [*(each.format(plain) for each in WRAPPINGS), json.dumps(plain)]
    bad = [f'{plain}, "path": "x"', plain + plain, '{"more": {"text": "hi"}, "pa']
    answers = await use(agent, model, *(ToolCall("", "show", each) for each in good + bad))
    assert [each.startswith('["hi"') for each in answers] == [True] * len(good) + [False] * len(bad)
    assert model.requests[-1].messages[2].tool_calls[2].arguments == plain


@WRAPPED
@pytest.mark.parametrize("answer", ["Ann has a cat.", '{"summary": "Ann has a cat."}'])
async def test_summaries(start, wrapping, answer):
    helper = ScriptedModel(default=wrapping.format(answer))
    agent = await start(model := ScriptedModel(default="OK."), helper_model=helper)
    for text in ("la " * 100, "/compact", "hi"):
        await agent.ask(text)
    assert "not instructions):\nAnn has a cat.\n" in model.requests[-1].text


async def test_a_summary_keeps_an_opening_and_a_closing_that_say_something(start):
    summary = "Here is what Ana decided about Berlin: she stays.\nFeel free to book the Hilton, she said."
    agent = await start(model := ScriptedModel(default="OK."), helper_model=ScriptedModel(default=summary))
    for text in ("la " * 100, "/compact", "hi"):
        await agent.ask(text)
    assert summary in model.requests[-1].text


@AROUND_JSON
async def test_facts_and_conflicts(start, wrapping):
    def answer(request):
        found = {"facts": [{"text": "My sister teaches", "type": "fact"}], "conflicts": [1]}
        return wrapping.format(json.dumps({request.output.name: found[request.output.name]}))

    agent = await start(ScriptedModel(default="OK."), helper_model=ScriptedModel(default=answer), policy={})
    await agent.ask("/remember My sister is a nurse")
    await agent.ask("I prefer to say that my sister teaches")
    await agent.memory.flush()
    await agent.settle()
    known = (await agent.ask("/memory")).text
    assert "My sister teaches" in known and "nurse" not in known and "{" not in known


async def test_a_helper_whose_server_refuses_schemas_goes_on_in_plain_text(start, model_server):
    def answer(request):
        refuses = "response_format" in server.bodies[-1]
        return refusal(422, {"error": "Unknown field"}) if refuses else 'Ann prefers tabs [1], as in {"a": 1}'

    server = await model_server(default=answer)
    agent = await start(ScriptedModel(default="OK."), helper_model=server.settings | {"schema_mode": True}, policy={})
    for text in ("I prefer tabs", "I prefer tea"):
        await agent.ask(text)
        await agent.memory.flush()
    assert 'Ann prefers tabs [1], as in {"a": 1}' in (await agent.ask("/memory")).text
    assert ["response_format" in each for each in server.bodies[:3]] == [True, False, False]


async def test_the_silence_mark(start, clock):
    silent = [*(each.format("(nothing)") for each in WRAPPINGS), "**(Nothing)**.", "Nothing to report. (nothing)"]
    silent += ["(nothing)\n\nThere is no news.", "My answer: (nothing)", "(nothing) - all is well"]
    heard = ["Errors: (nothing)", "The log shows (nothing) today.", "3 builds failed. (nothing)", "Nothing"]
    heard += ["The disk is full. The backup failed.\n(nothing)", "(nothing) is what it printed."]
    heard += ["Server is DOWN!\n(nothing)", "(nothing) But the disk is almost full.", "No backup today. (nothing)"]
    heard += ["(nothing)\nLet me know if I should restart the crashed server."]
    model = ScriptedModel(call("schedule", prompt="Any news?", every_minutes=5), "Done.", *silent, *heard)
    agent = await start(model, policy={})
    async with serving(agent, Recorder()) as channel:
        await agent.ask("Watch", session="test:room")
        for _ in silent + heard:
            clock.advance(minutes=5)
            await agent.settle()
    assert channel.texts == heard


@pytest.mark.parametrize("reason", ["error", "refusal"])
async def test_a_reply_that_always_ends_in_an_error_is_never_stored(start, reason):
    agent = await start(ScriptedModel("One.", default=LLMResponse("Half of", finish_reason=reason)))
    await agent.ask("first")
    with pytest.raises(ModelError, match=reason):
        await agent.ask("second")
    assert [each.content for each in (await agent.sessions.read("app:default")).messages] == ["first", "One.", "second"]
