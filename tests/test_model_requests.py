"""Files, output schemas and tools, as each client sends them to a stand-in that refuses what its provider does."""

import json
from dataclasses import replace
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field, RootModel

from agentloop import ModelRequest, ToolCall
from agentloop.config import ModelSettings
from agentloop.errors import ConfigError
from agentloop.providers.model import ChatMessage, Image, InlineDocument, OutputSchema, ToolSpec
from agentloop.providers.pool import build_model
from agentloop.testing import call
from tests.stand_ins.anthropic_api import THINK, Anthropic
from tests.stand_ins.openai_api import OpenAI

pytestmark = pytest.mark.one_case_on_postgres

CLAUDE, RESPONSES, CHAT = "anthropic/claude-sonnet-4-5", "openai/gpt-5.6", "openai/gpt-4o"
EVERY_API = pytest.mark.parametrize("name", [CLAUDE, RESPONSES, CHAT])
ASKED = [ChatMessage("system", "Be brief."), ChatMessage("user", "Where?")]
LOOK = ToolSpec("look", "Looks.", {"type": "object", "properties": {}})


@pytest.fixture
async def connect(stack):
    async def to(name, **settings):
        server = await stack.enter_async_context(Anthropic() if "claude" in name else OpenAI())
        model = build_model(ModelSettings(name=name, api_base=server.url, api_key="made-up", **settings))
        stack.push_async_callback(model.aclose)
        return model, server

    return to


async def sent(model, server, messages=ASKED, **request):
    assert (await model.complete(ModelRequest(messages, **request), lambda text: None)).content == "OK."
    return server.calls[-1].params


PNG, PDF = "data:image/png;base64,UE5H", "data:application/pdf;base64,UERG"


@pytest.mark.parametrize(
    ("name", "client", "expected"),
    [
        *(
            (
                CLAUDE,
                client,
                [
                    {"source": {"type": "base64", "media_type": "image/png", "data": "UE5H"}},
                    {"source": {"type": "base64", "media_type": "application/pdf", "data": "UERG"}},
                ],
            )
            for client in ("auto", "litellm")
        ),
        (RESPONSES, "auto", [{"image_url": PNG}, {"filename": "map.pdf", "file_data": PDF}]),
        *(
            (CHAT, client, [{"image_url": {"url": PNG}}, {"file": {"filename": "map.pdf", "file_data": PDF}}])
            for client in ("auto", "litellm")
        ),
    ],
)
async def test_images_and_pdfs_come_before_the_text(connect, name, client, expected):
    model, server = await connect(name, client=client)
    files = {"images": (Image(1, "image/png", b"PNG"),), "documents": (InlineDocument(2, "map.pdf", data=b"PDF"),)}
    body = await sent(model, server, [ASKED[0], replace(ASKED[1], **files)])
    parts = (body.get("messages") or body["input"])[-1]["content"]
    assert model.reads_pdfs
    for part, fields in zip(parts, [*expected, {"text": "Where?"}], strict=True):
        assert {key: part[key] for key in fields} == fields


@pytest.mark.parametrize(
    ("settings", "abilities"),
    [
        ({"name": "openai/unlisted"}, (False, False)),
        ({"name": "openai/unlisted", "pdfs": True, "schema_mode": True}, (True, True)),
        ({"name": "openai/gpt-4o", "pdfs": False, "schema_mode": False}, (False, False)),
        ({"name": "anthropic/claude-unlisted"}, (True, False)),
        ({"name": "deepseek/deepseek-chat"}, (False, False)),
        ({"name": "hosted_vllm/gpt-4o"}, (False, True)),
        ({"name": "ollama_chat/qwen3"}, (False, True)),
        ({"name": "gemini/gemini-2.5-flash"}, (True, True)),
    ],
)
def test_which_models_read_pdfs_and_take_schemas(settings, abilities):
    model = build_model(ModelSettings(api_base="http://127.0.0.1:1", **settings))
    assert (model.reads_pdfs, model.has_schema_mode) == abilities


def test_a_document_is_named_to_a_model_that_cannot_read_it():
    asked = replace(ASKED[1], documents=(InlineDocument(2, "map.pdf"),))
    (message,) = ModelRequest([asked]).without_documents().messages
    assert (message.content, message.documents) == ("Where?\n[You cannot read the file map.pdf.]", ())


@pytest.mark.parametrize(("name", "param"), [(CLAUDE, "extra_headers"), (RESPONSES, "reasoning")])
async def test_a_param_of_the_wrong_form_is_named(connect, name, param):
    with pytest.raises(ConfigError, match=f"params.{param}"):
        await connect(name, params={param: "high"})


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Bounded(BaseModel):
    age: Annotated[int, Field(ge=0)]
    name: Annotated[str, Field(max_length=9)]
    tags: set[str]
    pet: Annotated[Cat | Dog, Field(discriminator="kind")]
    cat: Annotated[Cat, Field(description="The other one.")]


class WithDefault(BaseModel):
    note: str | None = None


class Free(BaseModel):
    counts: dict[str, int]


class Tree(BaseModel):
    branches: list["Tree"]


def how_sent(body):
    if "only JSON that fits" in json.dumps(body.get("messages") or body["input"]):
        assert not body.keys() & {"output_config", "output_format", "text", "response_format"}
        return "prompt"
    if "system" in body:
        return "strict" if body["output_config"]["format"]["schema"] else None
    output = body["text"]["format"] if "input" in body else body["response_format"]["json_schema"]
    return "strict" if output["strict"] else "lenient"


@EVERY_API
@pytest.mark.parametrize(
    ("shape", "to_openai", "to_claude"),
    [
        (Bounded, "strict", "strict"),
        (WithDefault, "lenient", "strict"),
        (Free, "lenient", "prompt"),
        (Tree, "strict", "prompt"),
        (RootModel[list[int]], "prompt", "prompt"),
    ],
)
async def test_a_schema_is_sent_as_strictly_as_the_provider_allows(connect, name, shape, to_openai, to_claude):
    schema = shape.model_json_schema()
    body = await sent(*await connect(name), tools=[LOOK], output=OutputSchema("Page[Item]", schema))
    assert how_sent(body) == (to_claude if name == CLAUDE else to_openai)
    assert schema == shape.model_json_schema()
    assert shape is not Bounded or "maxLength" in json.dumps(body)


@pytest.mark.parametrize("name", [CLAUDE, CHAT])
async def test_litellm_sends_a_schema_too(connect, name):
    output = OutputSchema("Bounded", Bounded.model_json_schema())
    assert how_sent(await sent(*await connect(name, client="litellm"), tools=[LOOK], output=output)) == "strict"


async def test_a_local_server_gets_no_schema_that_would_keep_the_model_from_its_tools(connect):
    model, server = await connect("hosted_vllm/gpt-4-like")
    output = OutputSchema("Cat", Cat.model_json_schema())
    assert how_sent(await sent(model, server, output=output)) == "strict"
    assert how_sent(await sent(model, server, output=output, tools=[LOOK])) == "prompt"


async def test_thinking_that_followed_a_schema_in_the_prompt_goes_back_only_in_that_turn(connect):
    model, server = await connect(CLAUDE)
    server.replies = [[THINK, ("look", {})]]
    typed = {"tools": [LOOK], "output": OutputSchema("Free", Free.model_json_schema())}
    reply = await model.complete(ModelRequest(ASKED, **typed), lambda text: None)
    result = ChatMessage("tool", "Here.", tool_call_id=reply.tool_calls[0].id)
    history = [*ASKED, ChatMessage("assistant", "", reply.tool_calls, state=reply.state), result]
    assert "signature" in json.dumps(await sent(model, server, history, **typed))
    history += [ChatMessage("assistant", "{}"), ChatMessage("user", "Thanks")]
    assert "signature" not in json.dumps(await sent(model, server, history, tools=[LOOK]))


TEXT = {"type": "string"}


@EVERY_API
@pytest.mark.parametrize(
    ("schema", "properties"),
    [
        ({"type": "object"}, {}),
        ({}, {}),
        ({"properties": {"a": "string"}, "anyOf": True, "$ref": "#/type/x"}, {"a": {"description": "string"}}),
        ({"type": "object", "properties": None, "required": None}, {}),
        ({"properties": {"items": {"type": "array"}}}, {"items": {"type": "array", "items": {}}}),
        ({"$ref": "#/$defs/A", "$defs": {"A": {"type": "object", "properties": {"a": TEXT}}}}, {"a": TEXT}),
        (
            {"oneOf": [{"properties": {"a": TEXT, "b": TEXT}}, {"properties": {"b": {"type": "null"}}}]},
            {"a": TEXT, "b": {"anyOf": [TEXT, {"type": "null"}]}},
        ),
        (
            {"type": "object", "properties": {"a": TEXT | {"required": True, "pattern": r"\p{L}"}}},
            {"a": TEXT | {"description": json.dumps({"required": True, "pattern": r"\p{L}"})}},
        ),
    ],
)
async def test_a_tool_schema_is_made_acceptable(connect, name, schema, properties):
    (tool,) = (await sent(*await connect(name), tools=[ToolSpec("odd", "", schema)]))["tools"]
    mended = tool.get("input_schema") or tool.get("function", tool)["parameters"]
    assert mended["properties"] == properties
    assert "oneOf" not in schema or "oneOf" in mended["description"]


def numbered_tools(count):
    def numbered(number):
        async def tool(a: int) -> int:
            return a + number

        tool.__name__ = f"add_{number:03}"
        return tool

    return [numbered(number) for number in range(count)]


@pytest.mark.parametrize("arguments", ['{"a": 1}', {"a": 1}])
async def test_tools_beyond_the_limit_can_still_be_called(start, model_server, arguments):
    server = await model_server(
        [call("call_other_tool", name="add_139", arguments=arguments), call("add_002", a=1)], "OK."
    )
    await (await start(server.settings, tools=numbered_tools(140))).ask("Add")
    body = server.bodies[1]
    assert all(f"add_{number:03}" in json.dumps(body["tools"]) for number in range(140))
    assert {each["content"] for each in body["messages"][-2:]} == {"140", "3"}
    assert [each["function"]["name"] for each in body["messages"][-3]["tool_calls"]] == ["call_other_tool", "add_002"]


async def test_the_policy_holds_for_a_tool_beyond_the_limit(start, model_server):
    hidden = call("call_other_tool", name="add_139", arguments='{"a": 1}')
    server = await model_server([hidden, ToolCall("", "call_other_tool", "[")], "OK.")
    agent = await start(server.settings, tools=numbered_tools(140), policy={"owner": {"add_139": "deny"}})
    await agent.ask("Add", role="owner")
    assert [each["content"].startswith("Error") for each in server.bodies[1]["messages"][-2:]] == [True, True]


@pytest.mark.parametrize(("name", "offered"), [(CLAUDE, 140), (RESPONSES, 128), (CHAT, 128)])
async def test_many_tools_fail_no_request(connect, name, offered):
    tools = [replace(LOOK, name=f"look_{number}") for number in range(140)]
    assert len((await sent(*await connect(name), tools=tools))["tools"]) == offered
