import json
import os

import pytest

from agentloop import Outcome, TextDelta, TextReset, ToolCall
from agentloop.errors import ModelError
from agentloop.testing import RawResponse, ScriptedModel
from tests.stand_ins.anthropic_api import REDACTED, THINK, Anthropic, message, stream, unmarked

pytestmark = pytest.mark.one_case_on_postgres

ADD = ("add", {"a": 1, "b": 2})
INTERLEAVED = [THINK, "Adding.", ADD, REDACTED, THINK, "And again.", ADD]


async def add(a: int, b: int) -> int:
    return a + b


@pytest.fixture
async def claude():
    async with Anthropic() as server:
        yield server
    assert server.violations == []


def at(server, name="claude-sonnet-4-5", **settings):
    return {"name": f"anthropic/{name}", "api_base": server.url, "api_key": "made-up", **settings}


def replies_in(body):
    return [[block["type"] for block in each["content"]] for each in body["messages"] if each["role"] == "assistant"]


def streamed(*texts):
    return stream(message("claude", [{"type": "text", "text": text} for text in texts]))


@pytest.mark.parametrize("stream", [True, False])
async def test_blocks_go_back_in_their_own_order_after_a_restart_too(make, claude, stream):
    claude.replies = [INTERLEAVED, [THINK, "Three,", THINK, " twice."]]
    async with make(at(claude, stream=stream), tools=[add]) as agent:
        assert (await agent.ask("Add")).text == "Three, twice."
    async with make(at(claude, stream=stream), tools=[add]) as agent:
        await agent.ask("Thanks")
    assert replies_in(claude.bodies[-1]) == [
        ["thinking", "text", "tool_use", "redacted_thinking", "thinking", "text", "tool_use"],
        ["thinking", "text", "thinking", "text"],
    ]
    assert [block["content"] for block in claude.bodies[-1]["messages"][2]["content"]] == ["3", "3"]


@pytest.mark.parametrize("stream", [True, False])
async def test_litellm_leaves_out_thinking_that_it_would_move(start, claude, stream):
    claude.replies = [INTERLEAVED, [THINK, "Three."]]
    agent = await start(at(claude, client="litellm", stream=stream), tools=[add])
    await agent.ask("Add")
    assert (await agent.ask("Thanks")).text == "OK."
    assert replies_in(claude.bodies[-1])[0] == ["text", "tool_use", "tool_use"]


@pytest.mark.parametrize(("first", "then"), [("litellm", "auto"), ("auto", "litellm")])
@pytest.mark.parametrize("stream", [True, False])
async def test_a_session_keeps_its_thinking_when_the_client_changes(make, claude, first, then, stream):
    # Unstreamed, litellm leaves no record of the order, which is how the first release stored all thinking.
    claude.replies = [[THINK, "Adding.", ADD], [REDACTED, THINK, "Three."]]
    for client in (first, then):
        async with make(at(claude, client=client, stream=stream), tools=[add]) as agent:
            await agent.ask("Add")
    assert replies_in(claude.bodies[-1]) == [
        ["thinking", "text", "tool_use"],
        ["redacted_thinking", "thinking", "text"],
    ]


async def test_calls_and_blank_text_of_other_models_are_made_acceptable(make, claude):
    async with make(ScriptedModel(ToolCall("functions.add:0", "add", '{"a": 1, "b": 2}'), "3"), tools=[add]) as agent:
        await agent.ask("Add")
    claude.replies = [[THINK, "\n\n", ADD]]
    async with make(at(claude), tools=[add]) as agent:
        assert (await agent.ask("Again")).text == "OK."
    assert replies_in(claude.bodies[-1]) == [["tool_use"], ["text"], ["thinking", "tool_use"]]


async def test_text_streams_and_thinking_does_not(start, claude):
    claude.replies = [[THINK, "At ten."]]
    *progress, _ = [event async for event in (await start(at(claude))).stream("When?")]
    assert [event.text for event in progress if isinstance(event, TextDelta)] == ["At ", "ten."]


async def test_each_request_extends_the_last_one_so_that_the_cache_hits(start, claude):
    claude.replies = [[THINK, ADD, ADD], ["Three."]]
    agent = await start(at(claude), tools=[add])
    await agent.ask("Add")
    await agent.ask("Thanks")
    earlier, later = claude.bodies[1:]
    assert unmarked(later["messages"][:3]) == unmarked(earlier["messages"])
    assert "cache_control" in later["messages"][2]["content"][-1]


BUDGET = {"type": "enabled", "budget_tokens": 2048}
ADAPTIVE = {"thinking": {"type": "adaptive"}, "output_config": {"effort": "medium"}, "max_tokens": 128_000}


@pytest.mark.parametrize(
    ("name", "params", "sent"),
    [
        ("claude-sonnet-4-5", {}, {"max_tokens": 64_000}),
        ("claude-unlisted", {}, {"max_tokens": 128_000}),
        ("claude-unlisted-4", {"reasoning_effort": "medium"}, {"max_tokens": 6144, "thinking": BUDGET}),
        ("claude-opus-5-9", {"reasoning_effort": "medium"}, ADAPTIVE),
        ("claude-3-haiku-20240307", {"reasoning_effort": "low"}, {"max_tokens": 128_000}),
        ("claude-opus-4-6", {"reasoning_effort": "xhigh"}, ADAPTIVE | {"output_config": {"effort": "high"}}),
        ("claude-opus-5", {"reasoning_effort": "xhigh"}, ADAPTIVE | {"output_config": {"effort": "xhigh"}}),
        (
            "claude-sonnet-4-5",
            {"thinking": BUDGET | {"budget_tokens": 64_000}},
            {"max_tokens": 64_000, "thinking": BUDGET | {"budget_tokens": 59_904}},
        ),
        (
            "claude-sonnet-4-5",
            {"max_completion_tokens": 9, "stop": "END", "temperature": 0.3, "top_p": 0.5, "seed": 1},
            {"max_tokens": 9, "stop_sequences": ["END"], "temperature": 0.3},
        ),
        (
            "claude-sonnet-4-5",
            {"reasoning_effort": "medium", "max_tokens": 1000, "temperature": 0.3},
            {"max_tokens": 3048, "thinking": BUDGET},
        ),
        ("claude-sonnet-4-5", {"thinking": {"type": "adaptive"}}, {"max_tokens": 64_000, "thinking": BUDGET}),
        ("claude-opus-5", {"reasoning_effort": "medium"}, ADAPTIVE),
        ("claude-opus-5", {"thinking": BUDGET}, ADAPTIVE),
        ("claude-opus-5", {"temperature": 0.3}, {"max_tokens": 128_000}),
        ("claude-opus-5", {"reasoning_effort": "none"}, {"max_tokens": 128_000, "thinking": {"type": "disabled"}}),
        ("claude-sonnet-5-5", {"reasoning_effort": "none"}, {"max_tokens": 128_000}),
    ],
)
async def test_params_are_translated_for_each_model(start, claude, name, params, sent):
    await (await start(at(claude, name, params=params))).ask("hi")
    (body,) = claude.bodies
    assert {key: body[key] for key in body.keys() - {"model", "messages", "system", "stream"}} == sent


async def test_a_param_that_only_litellm_knows_still_works(start, claude):
    await (await start(at(claude, params={"user": "someone"}))).ask("hi")
    assert claude.bodies[0]["metadata"] == {"user_id": "someone"}


@pytest.mark.parametrize(
    ("path", "variable", "header", "value"),
    [
        ("/", "ANTHROPIC_API_KEY", "x-api-key", "made-up"),
        ("/v1", "ANTHROPIC_API_KEY", "x-api-key", "made-up"),
        ("/v1/messages", "ANTHROPIC_AUTH_TOKEN", "Authorization", "Bearer made-up"),
    ],
)
async def test_the_address_and_key_may_come_from_the_environment(
    start, claude, monkeypatch, path, variable, header, value
):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", claude.url + path)
    monkeypatch.setenv(variable, "made-up")
    await (await start({"name": "claude-sonnet-4-5", "params": {"extra_headers": {"X-Team": "a"}}})).ask("hi")
    assert (claude.headers[0][header], claude.headers[0]["X-Team"]) == (value, "a")
    assert "aiohttp" in claude.headers[0]["User-Agent"]


async def test_the_key_does_not_follow_a_redirect(start, model_server, claude):
    server = await model_server(RawResponse([], 307, headers={"Location": f"{claude.url}/v1/messages"}))
    with pytest.raises(ModelError, match="307"):
        await (await start(at(server))).ask("hi")
    assert claude.calls == []


@pytest.mark.parametrize("reason", ["max_tokens", "model_context_window_exceeded", "pause_turn"])
async def test_a_reply_that_met_a_limit_is_marked(start, claude, reason):
    claude.stop_reason = reason
    assert (await (await start(at(claude))).ask("hi")).outcome == Outcome.TRUNCATED


@pytest.mark.parametrize("client", ["auto", "litellm"])
async def test_half_a_reply_that_ends_in_a_refusal_is_no_answer(start, claude, client):
    claude.stop_reason = "refusal"
    with pytest.raises(ModelError, match="refused"):
        await (await start(at(claude, client=client))).ask("hi")


@pytest.mark.parametrize("error", [None, {"type": "overloaded_error", "message": "Overloaded"}])
async def test_a_stream_that_breaks_is_tried_again(start, model_server, error):
    half = streamed("Half").partition("event: content_block_stop")[0]
    half += f"event: error\ndata: {json.dumps({'type': 'error', 'error': error})}\n\n" if error else ""
    server = await model_server(RawResponse([half.encode()]), RawResponse([streamed("Whole.").encode()]))
    *progress, reply = [event async for event in (await start(at(server))).stream("hi")]
    assert (progress[-3:], reply.text) == ([TextDelta("Half"), TextReset(), TextDelta("Whole.")], "Whole.")


async def test_chat_imports_neither_litellm_nor_an_sdk(cli, claude):
    cli.configure(None, model=at(claude), memory={"capture": "off"})
    process = await cli.start("chat", "-m", "hi", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    out, err = await process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    assert (out, imported & {"aiohttp", "litellm", "anthropic", "openai"}) == (b"OK.\n", {"aiohttp"})
