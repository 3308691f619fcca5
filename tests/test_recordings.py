"""Real providers' replies, cut at random places, through the real clients."""

import json
import random
from itertools import pairwise
from pathlib import Path

import pytest

from agentloop.errors import ModelError
from agentloop.testing import RawResponse
from tests.support import events, shared_data

BOTH_CLIENTS = pytest.mark.parametrize("client", ["auto", "litellm"])


def get_capital(country: str) -> str:
    return f"Capital of {country}"


def get_country() -> str:
    return "Mexico"


def get_something_by_name(name: str) -> str:
    return f"Something named {name}"


def final_result(city: str, country: str) -> str:
    return f"{city}, {country}"


def recording(name):
    return json.loads((shared_data("provider-recordings") / f"{name}.json").read_text(encoding="utf-8"))


def recorded_events(name):
    return [json.loads(line[5:]) for line in recording(name)[0]["body"].splitlines() if line.startswith("data: {")]


@pytest.fixture
def replay(start, model_server):
    async def begin(name, model, *, repeat=1, then=(), **settings):
        dice, steps = random.Random(name), []
        for exchange in recording(name) * repeat:
            body = exchange["body"].encode()
            cuts = [0, *sorted(dice.sample(range(1, len(body)), 40)), len(body)]
            pieces = [body[start:end] for start, end in pairwise(cuts)]
            steps.append(RawResponse(pieces, exchange["status"], exchange["content_type"]))
        server = await model_server(*steps, *then)
        base = server.url.removesuffix("/v1") if model.startswith("anthropic") else server.url
        tools = [get_capital, get_country, get_something_by_name, final_result]
        return await start({"name": model, "api_base": base, "api_key": "test", **settings}, tools=tools), server

    return begin


def test_every_recording_has_a_test_below():
    source = Path(__file__).read_text(encoding="utf-8")
    names = [path.stem for path in shared_data("provider-recordings").glob("*.json")]
    assert names
    assert [name for name in names if f'"{name}"' not in source] == []


@BOTH_CLIENTS
async def test_openai_tool_call(replay, client):
    agent, server = await replay("openai-tool-call-stream", "openai/gpt-4o-mini", client=client)
    reply = await agent.ask("Capital?")
    assert reply.text == "The capital of the UK is London."
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (53 + 78, 15 + 9)
    assert server.bodies[1]["messages"][-1]["content"] == "Capital of UK"


@BOTH_CLIENTS
async def test_deepseek_reasoning_stays_out_of_the_reply(replay, client):
    agent, _ = await replay("deepseek-reasoning-stream", "deepseek/deepseek-reasoner", client=client)
    reply = await agent.ask("Hello")
    deltas = [event["choices"][0]["delta"] for event in recorded_events("deepseek-reasoning-stream")]
    assert reply.text == "".join(delta["content"] or "" for delta in deltas)
    assert (reply.usage.input_tokens, reply.usage.output_tokens) == (6, 212)


@BOTH_CLIENTS
async def test_groq_error_inside_a_stream_is_sampled_again(replay, client):
    agent, server = await replay("groq-error-inside-stream", "groq/openai/gpt-oss-120b", client=client)
    assert (await agent.ask("Call it")).text.endswith("call.")
    assert server.bodies[2]["messages"][-1]["content"] == "Something named example"


@BOTH_CLIENTS
async def test_ollama_whole_replies(replay, client):
    agent, server = await replay("ollama-tool-call", "openai/gpt-oss:20b", then=["Done."], client=client, stream=False)
    assert (await agent.ask("Capital?")).text == "Paris."
    assert (await agent.ask("As a call")).text == "Done."
    assert server.bodies[2]["messages"][-1]["content"] == "Paris, France"


@BOTH_CLIENTS
async def test_openrouter_rate_limit_is_retried(replay, client, clock):
    agent, _ = await replay(
        "openrouter-429", "openrouter/google/gemini", then=[events({"content": "Ha."})], client=client
    )
    assert (await agent.ask("A joke")).text == "Ha."
    assert len(clock.slept) == 3


@BOTH_CLIENTS
async def test_openrouter_error_inside_a_stream_is_an_error(replay, client):
    agent, server = await replay("openrouter-error-inside-stream", "openrouter/minimax/minimax-m2:free", client=client)
    with pytest.raises(ModelError, match="Token limit reached"):
        await agent.ask("Hello")
    assert len(server.bodies) == 1


async def test_gemini_signature_goes_back(replay):
    agent, server = await replay("gemini-tool-call-signature-stream", "gemini/gemini-3-pro-preview")
    assert (await agent.ask("Capital?")).text == "The capital of Mexico is Mexico City."
    (sent,) = recorded_events("gemini-tool-call-signature-stream")[0]["candidates"][0]["content"]["parts"]
    assert [part.get("thoughtSignature") for part in server.bodies[1]["contents"][1]["parts"]] == [
        sent["thoughtSignature"]
    ]


async def test_anthropic_thinking_goes_back_unchanged(replay):
    agent, server = await replay("anthropic-thinking-stream", "anthropic/claude-sonnet-4-0", repeat=2)
    reply = await agent.ask("How do I cross the street?")
    await agent.ask("Thanks")
    deltas = [event.get("delta", {}) for event in recorded_events("anthropic-thinking-stream")]
    text, thinking, signature = (
        "".join(each.get(key, "") for each in deltas) for key in ("text", "thinking", "signature")
    )
    assert (reply.text, reply.usage.input_tokens, reply.usage.output_tokens) == (text, 43, 282)
    assert server.bodies[1]["messages"][1]["content"] == [
        {"type": "thinking", "thinking": thinking, "signature": signature},
        {"type": "text", "text": text},
    ]


async def test_anthropic_redacted_thinking_goes_back_unchanged(replay):
    agent, server = await replay("anthropic-redacted-thinking-stream", "anthropic/claude-sonnet-4-5", repeat=2)
    await agent.ask("Hello")
    await agent.ask("Thanks")
    blocks = [
        each["content_block"]
        for each in recorded_events("anthropic-redacted-thinking-stream")
        if "content_block" in each
    ]
    assert [each["type"] for each in blocks[:2]] == ["redacted_thinking"] * 2
    assert server.bodies[1]["messages"][1]["content"][:2] == blocks[:2]
