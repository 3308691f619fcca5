"""Real providers' replies, cut at random places, through the real clients."""

import json
import random
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

import pytest

from agentloop import ModelRequest
from agentloop.config import ModelSettings
from agentloop.errors import ModelError
from agentloop.providers.model import ChatMessage, OutputSchema, ToolSpec
from agentloop.providers.pool import build_model
from agentloop.testing import RawResponse
from tests.stand_ins.anthropic_api import unmarked
from tests.stand_ins.sdk_types import chat_faults, messages_faults, responses_faults
from tests.support import events, shared_data

pytestmark = pytest.mark.one_case_on_postgres

BOTH_CLIENTS = pytest.mark.parametrize("client", ["auto", "litellm"])


def get_capital(country: str) -> str:
    return f"Capital of {country}"


def get_country() -> str:
    return "Mexico"


def get_something_by_name(name: str) -> str:
    return f"Something named {name}"


def get_temperature(city: str) -> str:
    return f"30°C in {city}"


def final_result(city: str, country: str) -> str:
    return f"{city}, {country}"


def recording(name):
    return json.loads((shared_data("provider-recordings") / f"{name}.json").read_text(encoding="utf-8"))


def recorded_events(name):
    return [json.loads(line[5:]) for line in recording(name)[0]["body"].splitlines() if line.startswith("data: {")]


def recorded_requests(name):
    return [exchange["request"] for exchange in recording(name)]


def recorded_replies(name):
    return [json.loads(exchange["body"]) for exchange in recording(name)]


def in_pieces(name, repeat=1):
    dice, steps = random.Random(name), []
    for exchange in recording(name) * repeat:
        body = exchange["body"].encode()
        cuts = [0, *sorted(dice.sample(range(1, len(body)), 40)), len(body)]
        pieces = [body[start:end] for start, end in pairwise(cuts)]
        steps.append(RawResponse(pieces, exchange["status"], exchange["content_type"]))
    return steps


class Conversation:
    """Talks to a client with no runtime between, so that its requests can be compared with the recorded ones."""

    def __init__(self, model, server, system):
        self.model, self.bodies = model, server.bodies
        self.messages = [ChatMessage("system", system)]

    async def say(self, text, **request):
        return await self._send([ChatMessage("user", text)], request)

    async def answer(self, *results, **request):
        pairs = zip(self.messages[-1].tool_calls, results, strict=True)
        return await self._send([ChatMessage("tool", text, tool_call_id=call.id) for call, text in pairs], request)

    async def _send(self, messages, request):
        reply = await self.model.complete(ModelRequest([*self.messages, *messages], **request), lambda text: None)
        self.messages += [*messages, ChatMessage("assistant", reply.content, reply.tool_calls, state=reply.state)]
        return reply


@pytest.fixture
async def converse(model_server, stack):
    """Afterwards, each request that went to OpenAI or Anthropic must fit their SDK's types."""
    checks = []

    async def begin(name, model, steps=slice(None), **settings):
        server, first = await model_server(*in_pieces(name)[steps]), recorded_requests(name)[0]
        settings = {"name": model, "api_base": server.url, "api_key": "test", **settings}
        client = build_model(ModelSettings(**{"stream": first.get("stream", False), **settings}))
        stack.push_async_callback(client.aclose)
        by_prefix = {"anthropic/": messages_faults, "openai/responses/": responses_faults, "openai/gpt": chat_faults}
        checks.extend((faults, server.bodies) for prefix, faults in by_prefix.items() if model.startswith(prefix))
        return Conversation(client, server, first.get("system") or "Be helpful.")

    yield begin
    assert [fault for faults, bodies in checks for body in bodies for fault in faults(body)] == []


@pytest.fixture
def replay(start, model_server):
    async def begin(name, model, *, repeat=1, then=(), **settings):
        server = await model_server(*in_pieces(name, repeat), *then)
        base = server.url.removesuffix("/v1") if model.startswith("anthropic") else server.url
        tools = [get_capital, get_country, get_something_by_name, get_temperature, final_result]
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


def last_text(request):
    return request["messages"][-1]["content"][0]["text"]


def assert_sent_as_recorded_to_anthropic(chat, name):
    for sent, recorded in zip(unmarked(chat.bodies), recorded_requests(name), strict=True):
        for block in recorded["messages"][-1]["content"]:
            block.pop("is_error", None)
        for key in ("model", "messages", "max_tokens", "stream", "thinking", "output_config"):
            assert sent.get(key) == recorded.get(key)
        assert sent.get("tools", []) == [tool | {"type": "custom"} for tool in recorded.get("tools", ())]


@pytest.mark.parametrize(
    "name",
    [
        "anthropic-cache",
        "anthropic-thinking-two-turns",
        "anthropic-thinking-stream",
        "anthropic-redacted-thinking-stream",
    ],
)
async def test_anthropic_gets_the_recorded_requests(converse, name):
    first = recorded_requests(name)[0]
    params = {key: first[key] for key in ("max_tokens", "thinking") if key in first}
    chat = await converse(name, f"anthropic/{first['model']}", params=params)
    for request in recorded_requests(name):
        await chat.say(last_text(request))
    assert_sent_as_recorded_to_anthropic(chat, name)


async def test_anthropic_cached_tokens_count_as_input(replay):
    agent, _ = await replay("anthropic-cache", "anthropic/claude-sonnet-4-5", stream=False)
    await agent.ask("What is Python?")
    used = (await agent.ask("In one sentence?")).usage
    assert (used.input_tokens, used.cached_tokens, used.cache_write_tokens) == (3 + 1111 + 418, 1111, 418)


async def test_anthropic_parallel_calls(converse):
    first, second = recorded_requests(name := "anthropic-parallel-calls")
    tools = [ToolSpec(tool["name"], tool["description"], tool["input_schema"]) for tool in first["tools"]]
    chat = await converse(name, "anthropic/claude-haiku-4-5", params={"max_tokens": 4096})
    await chat.say(last_text(first), tools=tools)
    reply = await chat.answer(*(block["content"] for block in second["messages"][-1]["content"]), tools=tools)
    assert reply.content.endswith("youngest among the four family members.")
    assert_sent_as_recorded_to_anthropic(chat, name)


async def test_anthropic_typed_output(converse):
    (request,) = recorded_requests(name := "anthropic-structured")
    chat = await converse(name, "anthropic/claude-sonnet-4-5", params={"max_tokens": 4096})
    output = OutputSchema("Payment", request["output_config"]["format"]["schema"])
    assert (await chat.say(last_text(request), output=output)).content == '{"amount":12.34}'
    assert_sent_as_recorded_to_anthropic(chat, name)


@pytest.mark.parametrize(
    ("name", "model", "cause"),
    [
        ("anthropic-400", "anthropic/claude-opus-4-6", "400: This model does not support effort level 'xhigh'"),
        ("responses-400", "openai/responses/gpt-4o", "400: Invalid 'temperature': decimal below minimum"),
    ],
)
async def test_a_refused_param_is_named_and_not_retried(converse, name, model, cause):
    params = {"output_config": {"effort": "xhigh"}} if "claude" in model else {"temperature": -1}
    chat = await converse(name, model, params=params)
    with pytest.raises(ModelError, match=cause) as raised:
        await chat.say("Hello")
    assert not raised.value.retryable
    for key in ("output_config", "temperature"):
        assert chat.bodies[0].get(key) == recorded_requests(name)[0].get(key)


async def test_responses_tool_call(converse):
    first, second = recorded_requests(name := "responses-tool-call-stream")
    tools = [ToolSpec("get_capital", "", first["tools"][0]["parameters"])]
    chat = await converse(name, "openai/responses/gpt-4o")
    (call,) = (await chat.say("Capital?", tools=tools)).tool_calls
    assert (await chat.answer("Paris", tools=tools)).content == "The capital of France is Paris."
    # The recorded client gave the item's id in place of the call's.
    assert call.id == "call_kL0PCQV7M2WMoVX8V8OtYSAL"
    assert chat.bodies[1]["input"][1:] == [item | {"call_id": call.id} for item in second["input"][1:]]
    assert chat.bodies[1]["tools"] == [tool | {"strict": False} for tool in second["tools"]]


async def test_responses_typed_output_beside_a_tool(converse):
    first, second = recorded_requests(name := "responses-structured")
    tools = [ToolSpec("get_user_country", "", first["tools"][0]["parameters"])]
    request = {"tools": tools, "output": OutputSchema("CityLocation", first["text"]["format"]["schema"])}
    chat = await converse(name, "openai/responses/gpt-4o")
    await chat.say("Largest city?", **request)
    assert json.loads((await chat.answer("Mexico", **request)).content)["city"] == "Mexico City"
    assert chat.bodies[1]["input"][-2:] == second["input"][-2:]
    assert (chat.bodies[1]["text"], chat.bodies[1]["tools"]) == (second["text"], second["tools"])


@pytest.mark.parametrize("changed", [False, True])
async def test_responses_reasoning_goes_back_only_with_the_item_that_followed_it(converse, changed):
    name = "responses-reasoning-after-changed-history"
    chat = await converse(name, "openai/responses/gpt-5", steps=slice(0, None, 2))
    await chat.say("What is the meaning of life?")
    if changed:
        chat.messages[-1] = replace(chat.messages[-1], content="The meaning of life is 42")
    assert (await chat.say("Anything to add?")).content.startswith("Plenty.")
    reasoning, message = recorded_replies(name)[0]["output"]
    del message["content"][0]["logprobs"]
    expected = [recorded_requests(name)[2]["input"][2]] if changed else [reasoning, message]
    assert chat.bodies[1]["input"][1:-1] == expected
    assert (chat.bodies[1]["include"], chat.bodies[1]["store"]) == (recorded_requests(name)[0]["include"], False)


async def test_responses_refusal_of_reasoning_is_shown(converse):
    chat = await converse("responses-reasoning-after-changed-history", "openai/responses/gpt-5", steps=slice(1, 2))
    with pytest.raises(ModelError, match="without its required following item"):
        await chat.say("Anything to add?")


async def test_openai_typed_output_beside_a_tool(converse):
    first, second = recorded_requests(name := "openai-structured")
    schema = first["response_format"]["json_schema"]["schema"]
    request = {"tools": [ToolSpec(**first["tools"][0]["function"])], "output": OutputSchema("result", schema)}
    chat = await converse(name, "openai/gpt-4o")
    await chat.say(first["messages"][0]["content"], **request)
    assert json.loads((await chat.answer("Mexico", **request)).content)["city"] == "Mexico City"
    sent = [{key: value for key, value in each.items() if value} for each in chat.bodies[1]["messages"][1:]]
    assert (sent, chat.bodies[1]["tools"]) == (second["messages"], second["tools"])
    strict = {"name": "result", "schema": schema | {"additionalProperties": False}, "strict": True}
    assert chat.bodies[1]["response_format"] == {"type": "json_schema", "json_schema": strict}


async def test_ollama_typed_output(converse):
    expected = recorded_requests(name := "ollama-structured")[0]["response_format"]["json_schema"]
    chat = await converse(name, "openai/qwen3:0.6b", schema_mode=True)
    assert json.loads((await chat.say("Capital?", output=OutputSchema(**expected))).content)["city"] == "Paris"
    sent = chat.bodies[0]["response_format"]["json_schema"]
    assert sent["schema"] == expected["schema"] | {"additionalProperties": False}


async def test_gemini_typed_output(converse):
    expected = recorded_requests(name := "gemini-structured")[0]["generationConfig"]["responseJsonSchema"]
    chat = await converse(name, "gemini/gemini-2.5-flash")
    reply = await chat.say("Largest city?", output=OutputSchema("CityLocation", expected))
    assert json.loads(reply.content)["city"] == "Mexico City"
    sent = chat.bodies[0]["generationConfig"]
    assert sent["response_mime_type"] == "application/json"
    assert sent["response_json_schema"] == expected | {"additionalProperties": False}


async def test_gemini_calls_in_two_steps(replay):
    agent, server = await replay("gemini-tool-calls-stream", "gemini/gemini-2.0-flash")
    assert (await agent.ask("How warm?")).text.strip() == "The temperature in Paris is 30°C."
    recorded = recorded_requests("gemini-tool-calls-stream")[2]["contents"]
    assert [each["role"] for each in server.bodies[2]["contents"]] == [each["role"] for each in recorded]
    assert "in Paris" in json.dumps(server.bodies[2]["contents"][-1])


async def test_gemini_safety_filter_is_a_refusal(replay):
    agent, server = await replay("gemini-safety", "gemini/gemini-1.5-flash", stream=False)
    with pytest.raises(ModelError, match="refused"):
        await agent.ask("A joke")
    assert len(server.bodies) == 1


@BOTH_CLIENTS
async def test_groq_think_tags_are_neither_shown_nor_sent_back(replay, client):
    name = "groq-think-tags"
    agent, server = await replay(name, "groq/deepseek-r1-distill-llama-70b", client=client, stream=False)
    answer = recorded_requests(name)[1]["messages"][2]["content"].strip()
    assert (await agent.ask("Alfajores?")).text.strip() == answer
    assert (await agent.ask("And in Argentina?")).text.startswith("To create authentic")
    assert server.bodies[1]["messages"][2]["content"].strip() == answer


@BOTH_CLIENTS
async def test_groq_malformed_call_is_sampled_again(replay, client):
    agent, server = await replay("groq-tool-use-failed", "groq/openai/gpt-oss-120b", client=client, stream=False)
    assert (await agent.ask("Call it")).text.startswith("The first call failed")
    assert server.bodies[2]["messages"][-1]["content"] == "Something named test"


@pytest.mark.parametrize("model", ["openai/magistral-medium-latest", "mistral/magistral-medium-latest"])
async def test_mistral_takes_over_from_responses_and_keeps_its_thinking_to_itself(converse, model):
    first = await converse(name := "mistral-thinking", "openai/responses/o3-mini")
    await first.say("How do I cross the street?")
    second = await converse(name, model, steps=slice(1, None))
    second.messages = first.messages
    assert (await second.say("And the river?")).content.startswith("Crossing a river is quite different")
    earlier = recorded_requests(name)[1]["messages"][1]["content"][-1]["text"]
    assert second.bodies[0]["messages"][2] == {"role": "assistant", "content": earlier}
