"""Replies and refusals that are not what they seem."""

import itertools
import json

import pytest

from agentloop import LLMResponse, Outcome, TextDelta, TextReset
from agentloop.errors import ModelError
from agentloop.testing import RawResponse, ScriptedModel
from tests.stand_ins.anthropic_api import Anthropic
from tests.stand_ins.openai_api import OpenAI
from tests.support import events, refusal

pytestmark = pytest.mark.one_case_on_postgres

BOTH_CLIENTS = pytest.mark.parametrize("client", ["auto", "litellm"])


async def add(a: int, b: int) -> int:
    return a + b


async def shown_and_final(agent):
    *progress, reply = [event async for event in agent.stream("When?")]
    texts = [event.text if isinstance(event, TextDelta) else event for event in progress]
    return [each for each in texts if isinstance(each, str | TextReset)], reply.text


@pytest.mark.parametrize(
    ("status", "said", "window"),
    [
        (400, "The number of tokens to keep from the initial prompt is greater than the context length", None),
        (400, "Trying to keep the first 9000 tokens. The model is loaded with context length of only 4096", 4096),
        (429, "Request too large for gpt-4o in org-1 on tokens per min (TPM): Limit 9000, Requested 12000.", 9000),
        (413, "Request too large for model `x` on tokens per minute (TPM): Limit 6000, Requested 12000", 6000),
        (400, "Input is too long for requested model.", None),
        (400, "This model's maximum prompt length is 8192 but the request contains 12000 tokens.", 8192),
        (400, "Please reduce the length of the messages or completion.", None),
        (400, "prompt token count of 12000 exceeds the limit of 8192", 8192),
        (400, "invalid params, context window exceeds limit", None),
        (400, "Your request exceeded model token limit: 8192 (requested: 12000)", 8192),
        (400, "Input tokens exceed the configured limit of 8192 tokens.", 8192),
        (400, "Range of input length should be [1, 8192]", None),
        (500, "Context size has been exceeded.", None),
    ],
)
async def test_more_wordings_of_too_long_lead_straight_to_compaction(start, model_server, status, said, window):
    server = await model_server("OK.", refusal(status, {"error": {"message": said}}), default="Fits.")
    agent = await start(server.settings)
    await agent.ask("filler " * 1800)
    assert (await agent.ask("again")).text == "Fits."
    assert server.model.requests[2].tokens < server.model.requests[1].tokens / 2
    assert (await agent.status()).context_window == (window or 128_000)


@pytest.mark.parametrize(
    "said",
    ["Rate limit reached on tokens per min (TPM): Limit 30000, Used 29000, Requested 2000.", "Too many tokens, wait."],
)
async def test_a_rate_limit_that_speaks_of_tokens_costs_no_history(start, model_server, said):
    server = await model_server("OK.", refusal(429, {"error": {"message": said}}), "Now.")
    agent = await start(server.settings)
    await agent.ask("filler " * 1000)
    await agent.ask("again")
    assert server.bodies[2] == server.bodies[1]


@BOTH_CLIENTS
@pytest.mark.parametrize("raw", ["Odd pixels", '{"error": {"message": "Odd pixels"}}', {"detail": "Odd pixels"}])
async def test_the_cause_that_openrouter_quotes_is_shown(start, model_server, client, raw):
    error = {"message": "Provider returned error", "code": 400, "metadata": {"raw": raw, "provider_name": "X"}}
    server = await model_server(default=refusal(400, {"error": error}))
    with pytest.raises(ModelError, match=r"Provider returned error.*Odd pixels"):
        await (await start(server.settings | {"name": "openrouter/a/b", "api_key": "k", "client": client})).ask("hi")


@pytest.mark.parametrize("key", ["none", "EMPTY", "ollama", "lm-studio", "not-needed", "x"])
async def test_a_placeholder_for_a_key_is_not_masked(start, model_server, key):
    server = await model_server(default=refusal(400, {"error": {"message": f"set reasoning_effort to '{key}'"}}))
    with pytest.raises(ModelError, match=f"set reasoning_effort to '{key}'"):
        await (await start(server.settings | {"api_key": key})).ask("hi")


@BOTH_CLIENTS
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("reason", ["insufficient_system_resource", "error", "network_error", "abort"])
async def test_half_a_reply_that_ends_in_a_failure_is_tried_again(start, model_server, client, stream, reason):
    server = await model_server(LLMResponse("The answer is", finish_reason=reason), "Ten.")
    agent = await start(server.settings | {"client": client, "stream": stream})
    shown, final = await shown_and_final(agent)
    assert (shown[-2:], final) == ([TextReset(), "Ten."], "Ten.")


@pytest.mark.parametrize("reason", ["refusal", "content_filter", "sensitive", "RECITATION"])
async def test_half_a_reply_that_ends_in_a_refusal_is_not_stored(start, model_server, reason):
    server = await model_server(events({"content": "First you"}, finish=reason), "OK.")
    agent = await start(server.settings)
    with pytest.raises(ModelError, match=reason):
        await agent.ask("How?")
    assert (await agent.ask("Never mind")).text == "OK."
    assert "First you" not in server.model.requests[-1].text


@pytest.mark.parametrize(("reason", "outcome"), [("model_length", Outcome.TRUNCATED), ("eos", Outcome.ANSWERED)])
async def test_other_words_for_an_ordinary_end(start, model_server, reason, outcome):
    server = await model_server(events({"content": "Ten"}, finish=reason))
    assert (await (await start(server.settings)).ask("hi")).outcome == outcome


def endless(event):
    return RawResponse(f"data: {json.dumps(event(f'{n} ' + 'la ' * 9000))}\n\n".encode() for n in itertools.count())


def chunk(delta):
    return {"id": "c", "created": 0, "model": "m", "choices": [{"index": 0, "delta": delta}]}


@pytest.mark.parametrize(
    ("settings", "event"),
    [
        ({}, lambda text: chunk({"content": text})),
        ({"client": "litellm"}, lambda text: chunk({"content": text})),
        ({}, lambda text: chunk({"reasoning_content": text})),
        ({}, lambda text: chunk({"tool_calls": [{"index": 0, "function": {"arguments": text}}]})),
        ({"name": "anthropic/x"}, lambda text: {"type": "content_block_delta", "index": 0, "delta": {"text": text}}),
        ({"name": "openai/responses/x"}, lambda text: {"type": "response.output_text.delta", "delta": text}),
    ],
)
async def test_a_reply_that_never_ends_is_cut_once(start, model_server, settings, event):
    server = await model_server(endless(event), "OK.")
    with pytest.raises(ModelError, match="cut at 600,000 characters"):
        await (await start(server.settings | settings)).ask("hi")
    assert len(server.bodies) == 1


@pytest.mark.parametrize(("status", "content_type"), [(200, "text/event-stream"), (200, "text/html"), (500, "a/b")])
async def test_bytes_that_never_end_are_cut_once(start, model_server, status, content_type):
    server = await model_server(RawResponse(itertools.repeat(b"x" * 1_000_000), status, content_type), "OK.")
    with pytest.raises(ModelError, match="cut at 50 MB"):
        await (await start(server.settings)).ask("hi")
    assert len(server.bodies) == 1


@pytest.mark.parametrize(
    ("written", "answer"),
    [
        ("<think>\nNine? No.\n</think>\n\nAt ten.", "At ten."),
        ("\n<think></think><THINKING>a < b</THINKING>At ten.", "At ten."),
        ("[THINK]Hm.[/THINK]At ten.", "At ten."),
        ("<thought>Hm.</thought> <b>At ten.</b>", "<b>At ten.</b>"),
        ("<thin> is no tag.", "<thin> is no tag."),
        ("<", "<"),
        ("Qwen writes <think>so</think>\nfirst.", "Qwen writes <think>so</think>\nfirst."),
        ("The closing tag is </think>", "The closing tag is </think>"),
        ("It is:\n</think>", "It is:\n</think>"),
        ("Qwen ends with </think>\nStrip it.", "Qwen ends with </think>\nStrip it."),
        ("It ends with `</think>` there.", "It ends with `</think>` there."),
        ("Like this:\n```\n</think>\n```", "Like this:\n```\n</think>\n```"),
    ],
)
@pytest.mark.parametrize("piece", [1, 1000])
async def test_reasoning_between_tags_is_never_shown(start, model_server, written, answer, piece):
    server = await model_server(
        events(*({"content": written[at : at + piece]} for at in range(0, len(written), piece)))
    )
    shown, final = await shown_and_final(await start(server.settings))
    assert ("".join(shown), final) == (answer, answer)


async def test_reasoning_with_only_a_closing_tag_is_withdrawn_and_then_held_back(start, model_server):
    server = await model_server("Nine?\n</think>\n\nTen.", "Hm.</think>\nEleven.", "Just noon.", "At one.")
    agent = await start(server.settings)
    first, *later = [await shown_and_final(agent) for _ in range(4)]
    assert (first[0][-2:], first[1]) == ([TextReset(), "Ten."], "Ten.")
    assert later == [(["Eleven."], "Eleven."), (["Just noon."], "Just noon."), (["At", " one."], "At one.")]


@pytest.mark.parametrize("name", ["anthropic/claude-sonnet-4-5", "openai/gpt-5.6", None])
async def test_a_lone_closing_tag_is_text_where_no_template_opens_it(start, stack, name):
    written = "Cut here:\n</think>\nand keep this."
    server = await stack.enter_async_context((Anthropic if "claude" in str(name) else OpenAI)([written]))
    agent = await start({"name": name, "api_base": server.url, "api_key": "k"} if name else ScriptedModel(written))
    assert (await agent.ask("How?")).text == written


async def test_a_reply_of_nothing_but_reasoning_is_tried_again(start):
    assert await shown_and_final(await start(ScriptedModel("<think>Let me see", "Ten."))) == (["Ten."], "Ten.")


async def test_deepseek_gets_back_the_reasoning_of_a_plain_answer(start, model_server):
    server = await model_server("From another.", events({"reasoning_content": "Greet."}, {"content": "Hi."}), "OK.")
    model = server.settings | {"name": "deepseek/deepseek-v4-flash"}
    agent = await start(server.settings | {"fallbacks": [model]}, tools=[add])
    for text in ("Hello", f"/model {model['name']}", "Hello", "Add"):
        await agent.ask(text, role="owner")
    replies = [each for each in server.bodies[-1]["messages"] if each["role"] == "assistant"]
    assert [each["reasoning_content"] for each in replies] == ["", "Greet."]
