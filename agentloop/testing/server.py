"""A scripted model behind an OpenAI-compatible endpoint on loopback."""

import asyncio
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

from aiohttp import web

from agentloop.errors import ModelError
from agentloop.providers.model import ChatMessage, LLMResponse, ModelRequest, ToolCall, ToolSpec, Usage
from agentloop.testing.rules import broken_rule, broken_tool_rule, text_of
from agentloop.testing.script import ScriptedModel, Step
from agentloop.text import estimate_tokens


@dataclass
class RawResponse(Exception):
    """A step that sends these very bytes, piece by piece. With `cut`, the connection then drops."""

    pieces: Sequence[bytes]
    status: int = 200
    content_type: str = "text/event-stream"
    headers: Mapping[str, str] = field(default_factory=dict)
    cut: bool = False


class ModelServer:
    """Takes the steps of a `ScriptedModel`, and is as strict. A `ModelError` step is answered with its status.

    Use it as `async with ModelServer(...) as server`, and give `server.settings` as the model. On any path but
    `/chat/completions` it checks nothing, so a `RawResponse` can imitate another provider. Like most compatible
    servers it has no `/responses`, unless the next step is a `RawResponse`.
    """

    def __init__(self, *steps: Step, default: Step | None = None, context_window: int | None = None) -> None:
        self.model = ScriptedModel(*steps, default=default, context_window=context_window)
        self.bodies: list[dict[str, Any]] = []
        self.headers: list[Mapping[str, str]] = []
        self.url = ""
        application = web.Application(client_max_size=100_000_000)
        application.router.add_post("/{path:.*}", self._handle)
        self._runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)

    @property
    def settings(self) -> dict[str, Any]:
        return {"name": "openai/scripted", "api_base": self.url}

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}/v1"
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.cleanup()

    async def _handle(self, http: web.Request) -> web.StreamResponse:
        upcoming = self.model.steps[0] if self.model.steps else self.model.default
        if http.path.endswith("/responses") and not isinstance(upcoming, RawResponse):
            raise web.HTTPNotFound
        body = await http.json()
        self.bodies.append(body)
        self.headers.append(http.headers)
        request = ModelRequest([ChatMessage("system", "Another format."), ChatMessage("user", json.dumps(body))])
        pieces: list[str] = []
        try:
            if http.path.endswith("/chat/completions"):
                request = self._read(body)
            response = await self.model.complete(request, pieces.append)
        except RawResponse as raw:
            return await _send(http, raw)
        except ModelError as error:
            headers = {} if error.retry_after is None else {"Retry-After": f"{error.retry_after:g}"}
            return web.json_response({"error": {"message": str(error)}}, status=error.status or 500, headers=headers)
        usage = response.usage or Usage(request.tokens, estimate_tokens(response.content))
        if not body.get("stream"):
            message = {"role": "assistant", "content": response.content, "tool_calls": _calls(response) or None}
            return web.json_response(_chunk("chat.completion", {"message": message}, response.finish_reason, usage))
        events = [*(json.dumps(chunk) for chunk in _stream(response, pieces, usage)), "[DONE]"]
        return await _send(http, RawResponse([f"data: {event}\n\n".encode() for event in events]))

    def _read(self, body: Mapping[str, Any]) -> ModelRequest:
        functions = [tool["function"] for tool in body.get("tools") or ()]
        if rule := broken_rule(body["messages"]) or broken_tool_rule(functions):
            self.model.refusals.append(rule)
            raise ModelError(f"Invalid request: {rule}.", status=400)
        messages = [
            ChatMessage(
                message["role"],
                text_of(message),
                tuple(ToolCall(each["id"], **each["function"]) for each in message.get("tool_calls") or ()),
                message.get("tool_call_id"),
            )
            for message in body["messages"]
        ]
        return ModelRequest(messages, [ToolSpec(**function) for function in functions])


async def _send(http: web.Request, raw: RawResponse) -> web.StreamResponse:
    response = web.StreamResponse(status=raw.status, headers={**raw.headers, "Content-Type": raw.content_type})
    with suppress(ConnectionError):
        await response.prepare(http)
        for piece in raw.pieces:
            await response.write(piece)
            await asyncio.sleep(0)
    if raw.cut and http.transport:
        http.transport.close()
    return response


def _calls(response: LLMResponse) -> list[dict[str, Any]]:
    return [
        {
            "index": index,
            "id": call.id,
            "type": "function",
            "function": {"name": call.name, "arguments": call.arguments},
        }
        for index, call in enumerate(response.tool_calls)
    ]


def _stream(response: LLMResponse, pieces: Sequence[str], usage: Usage) -> Iterator[dict[str, Any]]:
    kind = "chat.completion.chunk"
    for delta in [*({"content": piece} for piece in pieces), *({"tool_calls": [call]} for call in _calls(response))]:
        yield _chunk(kind, {"delta": delta})
    yield _chunk(kind, {"delta": {}}, response.finish_reason)
    yield _chunk(kind, None, usage=usage)


def _chunk(
    kind: str, choice: dict[str, Any] | None, finish: str | None = None, usage: Usage | None = None
) -> dict[str, Any]:
    choices = [{"index": 0, "finish_reason": finish, **choice}] if choice else []
    chunk: dict[str, Any] = {"id": "scripted", "object": kind, "created": 0, "model": "scripted", "choices": choices}
    if usage:
        chunk["usage"] = {
            "prompt_tokens": usage.input_tokens,
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.input_tokens + usage.output_tokens,
            "prompt_tokens_details": {"cached_tokens": usage.cached_tokens},
        }
    return chunk
