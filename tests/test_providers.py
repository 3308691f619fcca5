import asyncio
import hashlib
import json
import os
import sys
from email.utils import formatdate

import pytest

from agentloop import LLMResponse, Outcome, TextDelta, TextReset, Usage
from agentloop.errors import ConfigError, ModelError
from agentloop.testing import Hold, RawResponse, call
from tests.support import events, free_port, refusal, until

pytestmark = pytest.mark.one_case_on_postgres

BOTH_CLIENTS = pytest.mark.parametrize("client", ["auto", "litellm"])


async def add(a: int, b: int) -> int:
    return a + b


@BOTH_CLIENTS
@pytest.mark.parametrize("stream", [True, False])
async def test_tokens_cached_tokens_and_cost_are_recorded_per_call(start, model_server, client, stream):
    server = await model_server(call("add", a=1, b=2), LLMResponse("Three.", usage=Usage(1000, 100, cached_tokens=800)))
    model = server.settings | {
        "name": "openai/gpt-4o-mini",
        "client": client,
        "stream": stream,
        "params": {"top_p": 0.5},
    }
    agent = await start(model, tools=[add])
    assert (await agent.ask("Add")).text == "Three."
    ((name, totals),) = await agent.sessions.usage("model")
    first_input = server.model.requests[0].tokens
    assert (name, totals.calls, totals.usage.cached_tokens) == ("openai/gpt-4o-mini", 2, 800)
    assert totals.usage.cost == pytest.approx((first_input + 200) * 0.15e-6 + 800 * 0.075e-6 + 100 * 0.6e-6)
    assert (server.bodies[0]["model"], server.bodies[0]["top_p"]) == ("gpt-4o-mini", 0.5)
    assert (await agent.status()).context_window == 128_000


@BOTH_CLIENTS
@pytest.mark.parametrize(
    ("response", "wait"),
    [
        (refusal(429, {"error": {"message": "slow down"}}, retry_after="7"), 7),
        (refusal(503, {"error": {"message": "busy"}}, retry_after_ms="1500", retry_after="9"), 1.5),
        (refusal(429, {"error": {"message": "exceeded your current quota", "details": [{"retryDelay": "36s"}]}}), 36),
    ],
)
async def test_one_retry_layer_waits_as_long_as_it_is_told(start, model_server, clock, client, response, wait):
    server = await model_server(response, "OK.")
    assert (await (await start(server.settings | {"client": client})).ask("hi")).text == "OK."
    assert (clock.slept, len(server.bodies)) == ([wait], 2)


async def test_retry_after_may_be_a_date(start, model_server, clock):
    server = await model_server(refusal(429, {}, retry_after=formatdate(0, usegmt=True)), "OK.")
    await (await start(server.settings)).ask("hi")
    assert clock.slept == [0]


@BOTH_CLIENTS
@pytest.mark.parametrize(
    ("response", "attempts"),
    [
        (refusal(500, {"error": {"message": "oops"}}), 4),
        (refusal(429, {"error": {"message": "pay", "type": "insufficient_quota"}}), 1),
        (refusal(429, {"error": {"message": "pay", "details": {"error_code": "enforced_spend_limit_reached"}}}), 1),
        (refusal(429, {"error": {"message": "x", "details": [{"quotaId": "RequestsPerDay", "retryDelay": "3s"}]}}), 1),
        (refusal(429, {"error": {"message": "later"}}, retry_after="3600"), 1),
        (refusal(402, {"error": {"message": "no balance"}}), 1),
        (refusal(401, {"error": {"message": "bad key"}}), 1),
    ],
)
async def test_fallbacks_come_after_the_retries_that_are_worth_making(start, model_server, client, response, attempts):
    first, second = await model_server(default=response), await model_server("From the fallback.")
    agent = await start(first.settings | {"client": client, "api_key": "first-key", "fallbacks": [second.settings]})
    assert (await agent.ask("hi")).text == "From the fallback."
    assert len(first.bodies) == attempts
    assert "Authorization" not in second.headers[0]


@BOTH_CLIENTS
async def test_a_cut_stream_is_retried_and_its_text_withdrawn(start, model_server, client):
    server = await model_server(events({"content": "Half"}, finish=None, cut=True), "Whole.")
    agent = await start(server.settings | {"client": client})
    *progress, reply = [event async for event in agent.stream("hi")]
    assert progress[-2:] == [TextReset(), TextDelta("Whole.")]
    assert reply.text == "Whole."


@pytest.mark.parametrize(
    "response",
    [
        events({"content": "Half"}, finish=None),
        events({"content": ""}),
        RawResponse([b"<html>Sign in</html>"], content_type="text/html"),
        RawResponse([b"data: [1]\n\n"]),
    ],
)
async def test_a_reply_that_is_not_one_is_retried(start, model_server, response):
    server = await model_server(response, "OK.")
    assert (await (await start(server.settings)).ask("hi")).text == "OK."


async def test_a_call_has_a_total_deadline(start, model_server, clock):
    server = await model_server(held := Hold(), "OK.")
    agent = await start(server.settings | {"timeout_seconds": 90})
    turn = asyncio.create_task(agent.ask("hi"))
    await until(held.reached.is_set)
    clock.advance(90)
    assert (await turn).text == "OK."


async def test_a_server_that_is_down_is_named(start):
    port = free_port()
    with pytest.raises(ModelError, match=f"connection to 127.0.0.1:{port} failed"):
        await (await start({"name": "openai/x", "api_base": f"http://127.0.0.1:{port}"})).ask("hi")


async def test_a_reply_at_the_output_limit_is_marked(start, model_server):
    server = await model_server(events({"content": "And then"}, finish="length"))
    assert (await (await start(server.settings)).ask("hi")).outcome == Outcome.TRUNCATED


@BOTH_CLIENTS
@pytest.mark.parametrize(
    "error",
    [
        {"code": "context_length_exceeded", "message": "Too many."},
        {"message": "prompt is too long: 9000 tokens > 2000 maximum"},
        {"message": "The input exceeds the maximum number of tokens allowed (2000)."},
        {"type": "exceed_context_size_error", "message": "Too many.", "n_ctx": 2000},
        {"message": "the input is longer than the context length"},
    ],
)
async def test_every_wording_of_an_overflow_leads_to_compaction(start, model_server, client, error):
    server = await model_server("OK.", refusal(400, {"error": error}), default="Fits.")
    agent = await start(server.settings | {"client": client})
    await agent.ask("filler " * 3000)
    assert (await agent.ask("again")).text == "Fits."
    assert server.model.requests[2].tokens < server.model.requests[1].tokens / 2


@pytest.mark.parametrize("index", [{"index": 0}, {}])
@pytest.mark.parametrize("with_ids", [True, False])
async def test_calls_that_share_an_index_are_not_fused(start, model_server, index, with_ids):
    deltas = []
    for number in (1, 2, 3):
        named = {"function": {"name": "add", "arguments": f'{{"a": {number},'}} | (
            {"id": f"c{number}"} if with_ids else {}
        )
        deltas += [{"tool_calls": [index | named]}, {"tool_calls": [index | {"function": {"arguments": '"b": 10}'}}]}]
    server = await model_server(events(*deltas, finish="stop"), "Done.")
    await (await start(server.settings, tools=[add])).ask("Add")
    assert [each["content"] for each in server.bodies[1]["messages"] if each["role"] == "tool"] == ["11", "12", "13"]


async def test_reasoning_and_signatures_go_back_only_to_the_model_that_wrote_them(start, model_server):
    signature, long_id = {"google": {"thought_signature": "SIG"}}, "id__thought__" + "+/" * 40
    asks = {"id": long_id, "function": {"name": "add", "arguments": '{"a":1,"b":2}'}, "extra_content": signature}
    server = await model_server(
        events({"reasoning_content": "Chat."}, {"content": "Hello."}),
        events({"reasoning_content": "Let me "}, {"reasoning_content": "add."}, {"tool_calls": [asks]}),
        events({"reasoning_content": "Easy."}, {"content": "Three."}),
        default="OK.",
    )
    agent = await start(server.settings, tools=[add])
    for text in ("hi", "Add", "Thanks", "/model openai/deepseek-other", "Again"):
        await agent.ask(text, role="owner")
    same, other = ([each for each in body["messages"] if each["role"] == "assistant"] for body in server.bodies[-2:])
    assert [each.get("reasoning_content") for each in same] == [None, "Let me add.", "Easy."]
    assert (same[1]["tool_calls"][0]["id"], same[1]["tool_calls"][0]["extra_content"]) == (long_id, signature)
    assert [each.get("reasoning_content") for each in other] == [None, "", None, None]
    assert len(other[1]["tool_calls"][0]["id"]) <= 40
    assert "SIG" not in json.dumps(other)
    assert not server.model.refusals


def without_cache_marks(fields):
    return {key: value for key, value in fields.items() if key != "cache_control"}


class SigningClaude:
    """Signs each thinking block with a hash of all that precedes it, and refuses a block whose prefix has changed."""

    def __init__(self):
        self.blocks_accepted = []

    def __call__(self, request):
        body = json.loads(request.messages[-1].content, object_hook=without_cache_marks)
        returned = 0
        for index, message in enumerate(body["messages"]):
            for block in message["content"]:
                if block["type"] == "thinking":
                    returned += 1
                    if (block["thinking"], block["signature"]) != ("Hm, so.", self.sign(body, index)):
                        return refusal(400, {"error": {"message": "bound to a different conversation"}})
        self.blocks_accepted.append(returned)
        wants_tool = "Add" in body["messages"][-1]["content"][-1].get("text", "")
        return self.reply(self.sign(body, len(body["messages"])), wants_tool)

    def sign(self, body, length):
        return hashlib.sha256(
            json.dumps([body["system"], body.get("tools"), body["messages"][:length]]).encode()
        ).hexdigest()

    def reply(self, signature, wants_tool):
        tool = {"type": "tool_use", "id": f"toolu_{signature[:9]}", "name": "add", "input": {}}
        block, delta = (
            (tool, {"type": "input_json_delta", "partial_json": '{"a": 1, "b": 2}'})
            if wants_tool
            else ({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})
        )
        usage = {
            "input_tokens": 10,
            "output_tokens": 5,
            "cache_read_input_tokens": 100,
            "cache_creation_input_tokens": 20,
        }
        stream = [
            ("message_start", {"message": {"id": "m", "role": "assistant", "content": [], "usage": usage}}),
            ("content_block_start", {"index": 0, "content_block": {"type": "thinking", "thinking": ""}}),
            ("content_block_delta", {"index": 0, "delta": {"type": "thinking_delta", "thinking": "Hm, "}}),
            ("content_block_delta", {"index": 0, "delta": {"type": "thinking_delta", "thinking": "so."}}),
            ("content_block_delta", {"index": 0, "delta": {"type": "signature_delta", "signature": signature}}),
            ("content_block_stop", {"index": 0}),
            ("content_block_start", {"index": 1, "content_block": block}),
            ("content_block_delta", {"index": 1, "delta": delta}),
            ("content_block_stop", {"index": 1}),
            ("message_delta", {"delta": {"stop_reason": "tool_use" if wants_tool else "end_turn"}, "usage": usage}),
            ("message_stop", {}),
        ]
        return RawResponse(
            [f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n".encode() for kind, data in stream]
        )


def claude_at(server):
    return {"name": "anthropic/claude-sonnet-4-5", "api_base": server.url.removesuffix("/v1"), "api_key": "test"}


async def test_signed_thinking_goes_back_until_its_prefix_changes(start, model_server, clock):
    claude, helper = SigningClaude(), await model_server(default="SUMMARY")
    settings = {"session_ttl_minutes": 15, "compaction": {"keep_recent_turns": 1}, "helper_model": helper.settings}
    agent = await start(claude_at(await model_server(default=claude)), tools=[add], **settings)
    await agent.ask("Add one")
    await agent.ask("Add two")
    clock.advance(minutes=15)
    await agent.settle()
    for text in ("Add three", "Thanks", "Bye"):
        assert (await agent.ask(text)).text == "Done."
    assert claude.blocks_accepted == [0, 1, 2, 3, 0, 1, 0, 1]


async def test_anthropic_gets_cache_breakpoints_and_cache_writes_are_priced(start, model_server):
    server = await model_server(default=SigningClaude())
    agent = await start(claude_at(server), tools=[add])
    await agent.ask("Add")
    used = (await agent.ask("Thanks")).usage
    assert server.bodies[1]["messages"][-1]["content"][-1].keys() >= {"tool_use_id", "cache_control"}
    body = server.bodies[-1]
    assert "cache_control" in body["system"][-1]
    assert "cache_control" in body["messages"][-1]["content"][-1]
    assert json.dumps(body).count("cache_control") == 3
    assert (used.input_tokens, used.cached_tokens, used.cache_write_tokens) == (130, 100, 20)
    assert used.cost == pytest.approx(10 * 3e-6 + 100 * 0.3e-6 + 20 * 3.75e-6 + 5 * 15e-6)


async def test_anthropic_takes_a_history_of_calls_when_no_tool_is_offered(start, model_server):
    agent = await start(claude_at(await model_server(default=SigningClaude())))
    assert (await agent.ask("Add")).text == "Done."


@BOTH_CLIENTS
async def test_a_key_that_a_provider_echoes_reaches_neither_the_chat_nor_the_log(start, model_server, logs, client):
    server = await model_server(refusal(401, {"error": {"message": "Wrong key hunter2-key for PRIVATE"}}))
    agent = await start(server.settings | {"api_key": "hunter2-key", "client": client})
    with pytest.raises(ModelError, match="API key") as raised:
        await agent.ask("PRIVATE")
    assert "hunter2" not in f"{raised.value}{logs}"
    assert "PRIVATE" not in str(logs)


async def test_a_key_in_the_environment_goes_only_to_its_own_provider(start, model_server, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    server = await model_server(default="OK.")
    for name in ("hosted_vllm/x", "bare-name", "openai/x"):
        await (await start(server.settings | {"name": name})).ask("hi")
    assert [headers.get("Authorization") for headers in server.headers] == [None, None, "Bearer made-up"]


async def test_a_missing_key_is_named_before_anything_is_sent(start):
    with pytest.raises(ConfigError, match="OPENAI_API_KEY"):
        await start("gpt-4o-mini")


async def test_the_light_path_imports_nothing_heavy(cli, model_server):
    cli.configure(await model_server("OK."))
    process = await cli.start("chat", "-m", "hi", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    out, err = await process.communicate()
    imported = {line.rpartition("|")[2].strip() for line in err.decode().splitlines()}
    assert out == b"OK.\n"
    assert "aiohttp" in imported
    assert not imported & {"litellm", "openai", "prompt_toolkit", "rich", "mistralrs", "aiohttp.web"}


async def test_importing_and_running_the_library_leaves_log_sinks_alone(cli):
    program = """
import asyncio, sys
from loguru import logger
logger.remove()
logger.add(sys.stdout, format="{message}")
from agentloop import Runtime
from agentloop.testing import ScriptedModel
async def main():
    async with Runtime(ScriptedModel("OK.")) as agent:
        logger.info((await agent.ask("hi")).text)
asyncio.run(main())
"""
    assert await (await cli.spawn(sys.executable, "-c", program)).communicate() == (b"OK.\n", b"")


async def test_a_fallback_that_is_too_small_costs_no_history(start, model_server):
    main = await model_server("OK.", default=refusal(401, {}))
    small, refusing, last = await model_server(), await model_server(context_window=500), await model_server("Last.")
    agent = await start(
        main.settings | {"fallbacks": [small.settings | {"context_window": 500}, refusing.settings, last.settings]}
    )
    await agent.ask("filler " * 1000)
    assert (await agent.ask("again")).text == "Last."
    assert (len(small.bodies), len(refusing.bodies), (await agent.status()).live_messages) == (0, 1, 4)


@BOTH_CLIENTS
async def test_a_message_that_a_filter_refuses_does_not_block_the_session(start, model_server, client):
    filtered = refusal(400, {"error": {"message": "Rejected.", "code": "content_filter"}})
    server = await model_server(default=lambda request: filtered if "FORBIDDEN" in request.text else "OK.")
    agent = await start(server.settings | {"client": client})
    with pytest.raises(ModelError, match="refused"):
        await agent.ask("FORBIDDEN")
    assert (await agent.ask("something else")).text == "OK."
