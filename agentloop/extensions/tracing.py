"""OpenTelemetry spans for a turn, its model calls and its tools, in the GenAI conventions.

Guards change a call on its way in and its result on its way out. So `TracingExtension` stands outside all of them and
records results, and `TracedCalls` stands inside and records what is asked.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, StatusCode
from opentelemetry.trace.propagation.tracecontext import TraceContextTextMapPropagator

from agentloop.events import Reply
from agentloop.extension import Extension
from agentloop.providers.model import ChatMessage, LLMResponse, ModelRequest, ToolCall, Usage
from agentloop.tools.context import Context
from agentloop.tools.tool import ErrorText

Mask = Callable[[str], str]
# Baggage is left out, because it may say who someone is and what is carried gets stored.
_PROPAGATOR = TraceContextTextMapPropagator()
_PROVIDERS = {
    "azure": "azure.ai.openai",
    "bedrock": "aws.bedrock",
    "gemini": "gcp.gemini",
    "mistral": "mistral_ai",
    "vertex_ai": "gcp.vertex_ai",
    "xai": "x_ai",
}


@dataclass(slots=True)
class _ModelCall:
    """Its spans are ended only once the guards have had their say."""

    ends: ExitStack
    answered: Span | None = None


_model_call: ContextVar[_ModelCall] = ContextVar("model call")
_tool_span: ContextVar[Span] = ContextVar("tool span")


def has_sdk() -> bool:
    return not isinstance(trace.get_tracer_provider(), trace.ProxyTracerProvider | trace.NoOpTracerProvider)


class _Recorder(Extension):
    name = "tracing"

    def __init__(self, mask: Mask, *, content: bool) -> None:
        self._tracer = trace.get_tracer("agentloop")
        self._mask = mask
        self._content = content

    def _start(
        self, operation: str, subject: str, ctx: Context, kind: SpanKind = SpanKind.INTERNAL, *, carried: bool = False
    ) -> Span:
        attributes = {"gen_ai.operation.name": operation, "gen_ai.conversation.id": ctx.session}
        parent = _PROPAGATOR.extract(ctx.carried) if carried else None
        return self._tracer.start_span(f"{operation} {subject}", parent, kind, attributes)

    def _note_content(self, span: Span, key: str, text: Callable[[], str]) -> None:
        if self._content and span.is_recording():
            span.set_attribute(key, self._mask(text()))

    def _as_json(self, messages: Sequence[ChatMessage], **more: str) -> str:
        listed = [{"role": each.role, "parts": list(_parts(each, self._mask)), **more} for each in messages]
        return json.dumps(listed, ensure_ascii=False)


class TracingExtension(_Recorder):
    def carry(self) -> Mapping[str, str]:
        carried: dict[str, str] = {}
        _PROPAGATOR.inject(carried)
        return carried

    async def wrap_turn(self, ctx: Context, proceed: Callable[[], Awaitable[Reply]]) -> Reply:
        agent = ctx.profile or "agentloop"
        with _current(self._start("invoke_agent", agent, ctx, carried=True)) as span:
            span.set_attributes({"gen_ai.agent.name": agent, "gen_ai.request.model": _split(ctx.model)[1]})
            reply = await proceed()
            span.set_attributes({"agentloop.outcome": reply.outcome.value, **_tokens(reply.usage)})
            if reply.outcome.is_error:
                _fail(span, reply.outcome.value)
            return reply

    async def wrap_model_call(
        self, ctx: Context, request: ModelRequest, proceed: Callable[[ModelRequest], Awaitable[LLMResponse]]
    ) -> LLMResponse:
        with ExitStack() as ends:
            ends.callback(_model_call.reset, _model_call.set(call := _ModelCall(ends)))
            response = await proceed(request)
            if call.answered:
                said = [ChatMessage("assistant", response.content, response.tool_calls)]
                reason = response.finish_reason
                self._note_content(
                    call.answered, "gen_ai.output.messages", lambda: self._as_json(said, finish_reason=reason)
                )
            return response

    async def wrap_tool_call(self, ctx: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[str]]) -> str:
        name = self._mask(call.name)
        with _current(self._start("execute_tool", name, ctx)) as span, ExitStack() as ends:
            ends.callback(_tool_span.reset, _tool_span.set(span))
            span.set_attributes({"gen_ai.tool.name": name, "gen_ai.tool.call.id": call.id})
            span.set_attribute("gen_ai.tool.type", "function")
            result = await proceed(call)
            if isinstance(result, ErrorText):
                _fail(span, "tool_error")
            self._note_content(span, "gen_ai.tool.call.result", lambda: result)
            return result


class TracedCalls(_Recorder):
    async def wrap_model_call(
        self, ctx: Context, request: ModelRequest, proceed: Callable[[ModelRequest], Awaitable[LLMResponse]]
    ) -> LLMResponse:
        if (call := _model_call.get(None)) is None:  # A wrapper has passed the call to a task that is not the turn's.
            return await proceed(request)
        provider, model = _split(ctx.model)
        span = self._start("chat", model, ctx, SpanKind.CLIENT)
        span.set_attributes({"gen_ai.provider.name": provider, "gen_ai.request.model": model})
        if ctx.compacted:
            span.set_attribute("gen_ai.conversation.compacted", True)
        self._note_content(span, "gen_ai.input.messages", lambda: self._as_json(request.messages))
        try:
            with _current(span, end=False):
                response = await proceed(request)
        finally:
            call.ends.callback(span.end, time.time_ns())
        call.answered, (provider, model) = span, _split(response.model)
        span.set_attributes({"gen_ai.provider.name": provider, "gen_ai.response.model": model})
        span.set_attribute("gen_ai.response.finish_reasons", [response.finish_reason])
        span.set_attributes(_tokens(response.usage or Usage()))
        if response.seconds_to_first_text is not None:
            span.set_attribute("gen_ai.response.time_to_first_chunk", response.seconds_to_first_text)
        return response

    async def wrap_tool_call(self, ctx: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[str]]) -> str:
        self._note_content(_tool_span.get(trace.INVALID_SPAN), "gen_ai.tool.call.arguments", lambda: call.arguments)
        return await proceed(call)


@contextmanager
def _current(span: Span, *, end: bool = True) -> Iterator[Span]:
    """Of an exception it records only the type, since the message may quote a person or a secret."""
    with trace.use_span(span, end_on_exit=end, record_exception=False, set_status_on_exception=False):
        try:
            yield span
        except asyncio.CancelledError:
            span.set_attribute("agentloop.outcome", "cancelled")
            raise
        except Exception as error:
            _fail(span, type(error).__name__)
            raise


def _fail(span: Span, kind: str) -> None:
    span.set_attribute("error.type", kind)
    span.set_status(StatusCode.ERROR)


def _split(name: str) -> tuple[str, str]:
    """The provider, as the conventions call it, and the model."""
    provider, _, model = name.partition("/")
    return (_PROVIDERS.get(provider, provider), model) if model else ("unknown", name)


def _tokens(usage: Usage) -> dict[str, int]:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens,
    }


def _parts(message: ChatMessage, mask: Mask) -> Iterator[dict[str, str | None]]:
    """Each text is masked before it becomes JSON, which would escape a secret past recognition."""
    if message.role == "tool":
        yield {"type": "tool_call_response", "id": message.tool_call_id, "response": mask(message.content)}
    elif message.content:
        yield {"type": "text", "content": mask(message.content)}
    for call in message.tool_calls:
        yield {"type": "tool_call", "id": call.id, "name": call.name, "arguments": mask(call.arguments)}
    for media_type in [each.media_type for each in message.images] + [each.media_type for each in message.documents]:
        yield {"type": "attachment", "mime_type": media_type}
