"""What surrounds a local model's engine. A script takes the engine's place; test_embedded_model.py has the real one."""

import itertools
import json
from types import SimpleNamespace

import mistralrs
import pytest

from agentloop import TextDelta
from agentloop.errors import ConfigError
from agentloop.testing import ScriptedModel

pytestmark = pytest.mark.one_case_on_postgres

LONG = "Biscuit loves treats, and a good one for him would be a small piece of carrot."
SHORT = "Your dog is called Biscuit."


def chunk(text=None, calls=None):
    choice = SimpleNamespace(delta=SimpleNamespace(content=text, tool_calls=calls), finish_reason=None)
    return SimpleNamespace(choices=[choice], usage=None)


@pytest.fixture
def engine(monkeypatch):
    script = SimpleNamespace(replies=[], requests=[])

    def send(request):
        script.requests.append(request)
        return (chunk(piece) if isinstance(piece, str) else piece for piece in script.replies.pop(0))

    monkeypatch.setattr(mistralrs, "ChatCompletionRequest", dict)
    monkeypatch.setattr(mistralrs, "Runner", lambda *_, **__: SimpleNamespace(send_chat_completion_request=send))
    return script


@pytest.fixture
def local(tmp_path):
    def settings(template="{{ messages }}", **more):
        for name in ("config.json", "tokenizer.json", "model.safetensors"):
            (tmp_path / name).touch()
        (tmp_path / "tokenizer_config.json").write_text(json.dumps({"chat_template": template}))
        return {"name": f"local/{tmp_path}", **more}

    return settings


async def streamed(agent, text):
    *events, reply = [event async for event in agent.stream(text)]
    assert "".join(each.text for each in events if isinstance(each, TextDelta)).strip() == reply.text.strip()
    return reply.text


@pytest.mark.parametrize(
    ("question", "replies"),
    [
        ("Other", [LONG, LONG, "I will."]),
        ("Other", [LONG, LONG, LONG, "I will."]),
        ("Other", [LONG, LONG, LONG, LONG]),
        ("Other", [LONG, LONG + " Or cheese."]),
        ("Other", [LONG, LONG[:20]]),
        ("Other", [SHORT, SHORT, SHORT]),
        ("Other", ["Yes.", "Yes."]),
        ("First", [LONG, LONG]),
    ],
)
async def test_an_earlier_answer_to_another_question_is_written_again_unseen(start, engine, local, question, replies):
    engine.replies = [*replies]
    agent = await start(local())
    await agent.ask("First")
    assert (await streamed(agent, question), engine.replies) == (replies[-1], [])
    is_penalised = [bool(each.keys() & {"repetition_penalty", "dry_multiplier"}) for each in engine.requests]
    assert is_penalised == [False, False, True, True][: len(replies)]


async def test_a_loop_ends_the_answer_and_a_row_of_zeros_does_not(start, engine, local):
    engine.replies = [itertools.islice(itertools.cycle(f"{SHORT} "), 2000), zeros := "0, " * 50 + "end"]
    agent = await start(local())
    assert (await streamed(agent, "Talk")).count(SHORT) == 3
    assert await streamed(agent, "Count") == zeros


@pytest.mark.parametrize(
    ("template", "written", "result"),
    [
        ("<tool_call>", '<tool_call>\n{"name": "add", "arguments": {"a": 2}}\n</tool_call>', ("tool", "3")),
        (
            "[TOOL_CALLS] tool_call_id",
            '[TOOL_CALLS][{"name": "add", "arguments": {"a": 2}}]',
            ("user", "[Tool result] 3"),
        ),
        ("<|python_tag|>", '{"name": "add", "parameters": {"a": 2}}', ("tool", "3")),
    ],
)
async def test_tools_are_given_on_request_and_past_calls_are_in_the_models_own_form(
    start, engine, local, template, written, result
):
    def add(a: int) -> int:
        return a + 1

    made = SimpleNamespace(id="call-1", function=SimpleNamespace(name="add", arguments='{"a": 2}'))
    engine.replies = [[*template.split()[0], chunk(calls=[made])], "So 2 < 3 ["]
    agent = await start(local(f"{{{{ tools }}}} {template}", tools=True), tools=[add])
    assert await streamed(agent, "Remind me to add") == "So 2 < 3 ["
    assert [json.loads(each)["function"]["name"] for each in engine.requests[0]["tool_schemas"]] == ["add"]
    assert [tuple(each.values()) for each in engine.requests[1]["messages"][-2:]] == [("assistant", written), result]


async def test_tools_for_a_template_that_takes_none_are_refused(start, engine, local):
    with pytest.raises(ConfigError, match="takes no tools"):
        await (await start(local(tools=True))).prepare()


NEED_TOOLS = """Remind me in 2 minutes to feed him|Set a timer for 5 minutes|Search the web for otters|look it up
    |What's the weather in Oslo?|Summarise https://example.org/a|Read notes.txt|List the files here|Run ls -la
    |What are today's headlines?|What time is it?|Schedule a call for 9|Send Ann an email"""
NEED_NONE = """What is my dog called?|Remind me what his name is|Write a poem about the weather|How do I run faster?
    |Write a Python function to read a file|What is binary search?|Write an email to my landlord|Tell me a story"""


async def test_only_a_request_that_needs_tools_gets_the_notice_and_only_from_a_model_without_them(make, engine, local):
    async with make(local("{{ tools }}")) as agent:
        for texts, count in ((NEED_TOOLS, 1), (NEED_NONE, 0)):
            for number, text in enumerate(texts.split("|")):
                engine.replies = ["OK."]
                reply = await agent.ask(text, session=f"{count}-{number}")
                assert ["has no tools" in each for each in reply.notices] == [True] * count, text
        assert [each.content for each in (await agent.sessions.read("1-0")).messages][1:] == ["OK."]
    assert not any("tool_schemas" in each for each in engine.requests)
    async with make(ScriptedModel("OK.")) as agent:
        assert not (await agent.ask("Remind me in 2 minutes")).notices
