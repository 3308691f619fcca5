"""Spans, as the real SDK exports them."""

import asyncio
import json
import subprocess
import sys
import uuid
from dataclasses import replace

import anyio
import pytest
from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentloop import Extension, InboundMessage, LLMResponse, Model, Reply, Usage
from agentloop.errors import ModelError, TurnError
from agentloop.testing import Hold, ScriptedModel, call
from agentloop_channels.http import HttpChannel, HttpSettings
from tests.support import Api, echo, free_port, serving, until
from tests.test_layout import ONE_TURN

TRACE, PARENT = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
KEY = 'sk-"made-up"-key'


class Spans(InMemorySpanExporter):
    def named(self, start):
        return [each for each in self.get_finished_spans() if each.name.startswith(start)]

    @property
    def text(self):
        return "".join(each.to_json() for each in self.get_finished_spans())


@pytest.fixture
def spans(monkeypatch):
    exporter, provider = Spans(), TracerProvider(shutdown_on_exit=False)
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    # `set_tracer_provider` works once in a process, and would trace every later test.
    monkeypatch.setattr(trace, "get_tracer_provider", lambda: provider)
    return exporter


def span(name):
    return trace.get_tracer("test").start_as_current_span(name)


def is_under(child, parent):
    return (child.parent.trace_id, child.parent.span_id) == (parent.context.trace_id, parent.context.span_id)


def look_up(what: str) -> str:
    """Look something up."""
    with span("query"):
        return f"{what}: hunter2"


def break_down() -> str:
    """Fail."""
    raise ValueError("hunter2")


async def test_a_turn_its_model_calls_and_its_tools_are_under_the_callers_span(spans, start):
    answer = LLMResponse("Found hunter2.", usage=Usage(100, 7, cached_tokens=60, cache_write_tokens=30))
    model = ScriptedModel(call("look_up", what="hunter2"), answer, name="gemini/flash")
    agent = await start(model, tools=[look_up], profiles={"sales": {}})
    with span("request"):
        reply = await agent.ask("Find hunter2", session="ann", profile="sales")

    (request,), (turn,), (tool,), (query,) = map(spans.named, ["request", "invoke_agent", "execute_tool", "query"])
    first, second = spans.named("chat flash")
    assert is_under(turn, request) and is_under(query, tool)
    assert all(is_under(each, turn) for each in (first, tool, second))
    assert (turn.name, tool.name, second.kind) == ("invoke_agent sales", "execute_tool look_up", trace.SpanKind.CLIENT)
    assert turn.attributes["gen_ai.agent.name"] == "sales"
    assert turn.attributes["gen_ai.request.model"] == "flash"
    used = first.attributes["gen_ai.usage.input_tokens"] + 100
    assert turn.attributes["gen_ai.usage.input_tokens"] == reply.usage.input_tokens == used > 100
    attributes = dict(second.attributes)
    assert 0 <= attributes.pop("gen_ai.response.time_to_first_chunk") <= (second.end_time - second.start_time) / 1e9
    assert attributes == {
        "gen_ai.operation.name": "chat",
        "gen_ai.conversation.id": "app:ann",
        "gen_ai.provider.name": "gcp.gemini",
        "gen_ai.request.model": "flash",
        "gen_ai.response.model": "flash",
        "gen_ai.response.finish_reasons": ("stop",),
        "gen_ai.usage.input_tokens": 100,
        "gen_ai.usage.output_tokens": 7,
        "gen_ai.usage.cache_read.input_tokens": 60,
        "gen_ai.usage.cache_write.input_tokens": 30,
    }
    assert dict(tool.attributes) == {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.conversation.id": "app:ann",
        "gen_ai.tool.name": "look_up",
        "gen_ai.tool.call.id": model.requests[1].messages[-1].tool_call_id,
        "gen_ai.tool.type": "function",
    }
    assert "hunter2" not in spans.text


async def test_a_fallback_is_named_as_the_model_that_answered(spans, start, model_server):
    down, up = await model_server(default=ModelError("No.", status=400)), await model_server("Hello.")
    agent = await start(down.settings | {"fallbacks": [up.settings | {"name": "openai/spare"}]})
    await agent.ask("Hi")
    (chat,) = spans.named("chat scripted")
    assert chat.attributes["gen_ai.response.model"] == "spare"


async def test_a_call_says_whether_its_session_was_compacted(spans, start):
    agent = await start(ScriptedModel(default="Noted."))
    for text in ("My dog is called Biscuit.", "/compact", "And my cat?"):
        await agent.ask(text)
    assert [each.attributes.get("gen_ai.conversation.compacted") for each in spans.named("chat")] == [None, True]


async def test_a_failure_is_recorded_by_its_type_alone(spans, start):
    steps = [call("break_down"), call("nothing"), call("look_up", what="Error")], ModelError("hunter2", status=400)
    agent = await start(ScriptedModel(*steps), tools=[break_down, look_up])
    with pytest.raises(ModelError):
        await agent.ask("Go")
    failed = {each.name: each.attributes["error.type"] for each in spans.named("") if not each.status.is_ok}
    assert failed == {
        "execute_tool break_down": "tool_error",
        "execute_tool nothing": "tool_error",
        "chat scripted": "ModelError",
        "invoke_agent agentloop": "ModelError",
    }
    assert "hunter2" not in spans.text


class Guard(Extension):
    async def on_message(self, ctx, text):
        return text.replace("typed-raw", "typed-safe")

    async def wrap_model_call(self, ctx, request, proceed):
        sent = [replace(each, content=each.content.replace("prompt-raw", "prompt-safe")) for each in request.messages]
        response = await proceed(replace(request, messages=sent))
        if "unspeakable" in response.content:
            raise ValueError(response.content)
        return LLMResponse(response.content.replace("reply-raw", "reply-safe"), response.tool_calls)

    async def wrap_tool_call(self, ctx, call, proceed):
        return (await proceed(replace(call, arguments='{"what": "changed"}'))).replace("hunter2", "result-safe")


async def test_content_is_what_the_guards_left_without_secrets(spans, start, monkeypatch):
    monkeypatch.setenv("SOME_API_KEY", KEY)
    model = ScriptedModel(call("look_up", what=KEY), f"reply-raw {KEY}", "unspeakable")
    agent = await start(model, tools=[look_up], extensions=[Guard()], tracing={"content": True})
    await agent.ask(f"typed-raw prompt-raw {KEY}")
    with pytest.raises(TurnError):
        await agent.ask("Again")

    (_, chat, refused), (tool,) = spans.named("chat"), spans.named("execute_tool")
    _, asked, called, result = json.loads(chat.attributes["gen_ai.input.messages"])
    assert "typed-safe prompt-safe" in asked["parts"][0]["content"]
    assert (called["parts"][0]["name"], result["parts"][0]["response"]) == ("look_up", "changed: result-safe")
    (said,) = json.loads(chat.attributes["gen_ai.output.messages"])
    assert said["parts"][0]["content"].startswith("reply-safe")
    assert chat.attributes["gen_ai.usage.output_tokens"] > 0
    assert tool.attributes["gen_ai.tool.call.arguments"] == '{"what": "changed"}'
    assert tool.attributes["gen_ai.tool.call.result"] == "changed: result-safe"
    assert "gen_ai.output.messages" not in refused.attributes
    assert [word for word in ("-raw", "hunter2", "made-up", "unspeakable") if word in spans.text] == []


async def test_a_turn_that_another_runtime_resumes_stays_in_its_trace(spans, make):
    async with make(ScriptedModel(hold := Hold())) as agent:
        with span("request"):
            await agent.bus.publish_inbound(InboundMessage("app", "ann", "ann", "Hi"))
        await hold.reached.wait()
    async with make(ScriptedModel("Hello.")) as agent:
        await agent.settle()
    (request,), turns = spans.named("request"), spans.named("invoke_agent")
    assert [each.attributes["agentloop.outcome"] for each in turns] == ["cancelled", "answered"]
    assert all(is_under(each, request) for each in turns)


async def test_a_turn_that_another_worker_takes_stays_in_its_trace(spans, make, stack, postgres):
    stack.callback(postgres.drop_database, url := postgres.new_database())
    here, there = (make(ScriptedModel(default=echo, name=name), database_url=url) for name in ("here", "there"))
    for agent in (here, there):
        agent.hosting.embedded = False  # As under `serve`, which hands its messages to any worker.
        await stack.enter_async_context(agent)
    with anyio.fail_after(30), span("request") as request:
        while not spans.named("chat there"):
            with await here.bus.request(InboundMessage("app", "ann", uuid.uuid4().hex, "Hi")) as exchange:
                await exchange.reply()
    assert {each.parent.span_id for each in spans.named("invoke_agent")} == {request.context.span_id}


async def test_a_subagent_and_the_turn_for_its_result_are_under_the_call_that_started_it(spans, start):
    agent = await start(ScriptedModel(call("spawn", task="Count."), default="Done."), policy={"owner": {"*": "allow"}})
    await agent.ask("Go", role="owner")
    await agent.settle()
    (spawn,), turns = spans.named("execute_tool spawn"), spans.named("invoke_agent")
    assert sorted(bool(each.parent) and is_under(each, spawn) for each in turns) == [False, True, True]


async def test_turns_side_by_side_keep_their_own_traces(spans, start):
    agent = await start(ScriptedModel(default=echo))

    async def ask(name):
        with span(f"app:{name}"):
            await agent.ask("Hi", session=name)

    await asyncio.gather(*map(ask, "abc"))
    await agent.ask("Hi", session="a")
    *traced, alone = spans.named("chat")
    traces = {each.name: each.context.trace_id for each in spans.named("app:")}
    assert {each.attributes["gen_ai.conversation.id"]: each.context.trace_id for each in traced} == traces
    assert alone.context.trace_id not in traces.values()


async def test_a_request_over_http_is_under_its_traceparent(spans, start, stack):
    agent, api = await start(ScriptedModel(default=echo)), Api(port := free_port(), stack)
    async with serving(agent, HttpChannel(HttpSettings(port=port))):
        await until(api.healthy)
        for header in (f"00-{TRACE}-{PARENT}-01", "nonsense", f"00-{TRACE}-{PARENT}-00"):
            body = {"messages": [{"role": "user", "content": "Hi"}]}
            async with api.http.post("/v1/chat/completions", json=body, headers={"Traceparent": header}) as response:
                assert response.status == 200
    under, alone = spans.named("invoke_agent")
    assert (under.parent.trace_id, under.parent.span_id, alone.parent) == (int(TRACE, 16), int(PARENT, 16), None)


class Writer(Model):
    def __init__(self, pieces, end):
        self.pieces, self.end = pieces, end

    async def complete(self, request, on_text):
        for piece in self.pieces:
            on_text(piece)
        if isinstance(self.end, Exception):
            raise self.end
        return LLMResponse(self.end)


@pytest.mark.parametrize(
    "model",
    [
        Writer(["One ", "two."], "One two."),
        Writer([], "Not streamed."),
        Writer(["<think>Hm.</think>\n", "Yes. "], "<think>Hm.</think>\nYes. "),
        Writer(["One "], ModelError("Cut.")),
        Writer(["One "], KeyError("a bug")),
    ],
)
async def test_a_caller_sees_the_same_stream_with_and_without_it(spans, make, tmp_path, model):
    seen = []
    for disabled in (["tracing"], []):
        async with make(model, disabled_extensions=disabled) as agent:
            with await agent.bus.request(InboundMessage("app", "ann", str(len(seen)), "Hi")) as exchange:
                seen.append([(it.text, it.outcome) if isinstance(it, Reply) else it async for it in exchange])
        assert len(spans.named("invoke_agent")) == (0 if disabled else 1)
    assert seen[0] == seen[1]


def test_without_an_sdk_nothing_of_opentelemetry_is_imported(tmp_path):
    loaded = subprocess.check_output([sys.executable, "-c", ONE_TURN, tmp_path], text=True).split()
    assert "agentloop.turn.loop" in loaded
    assert [name for name in loaded if "opentelemetry" in name or name.endswith(".tracing")] == []
