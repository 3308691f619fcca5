"""A turn, as a chat completion: whole or streamed."""

import json
import time
from typing import Any

import anyio
from aiohttp import web

from agentloop import Exchange, Notice, Outcome, Reply, TextDelta, TextReset, ToolStarted, TurnEvent
from agentloop.errors import AgentLoopError
from agentloop_channels.http.refusals import RefusedRequest

MODEL = "agentloop"
_KEEP_ALIVE_SECONDS = 15
_BREAK = "\n\n"


async def whole(exchange: Exchange, model: str, may_retry: bool) -> web.Response:
    try:
        reply = await exchange.reply()
    except AgentLoopError as error:
        raise RefusedRequest.of_error(error, may_retry=may_retry) from None
    if reply.outcome.is_error:
        raise RefusedRequest.of_reply(reply, may_retry=may_retry)
    message = {"role": "assistant", "content": _whole_text(reply)}
    choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
    envelope = _envelope(exchange, "chat.completion", model) | _pause_flag(reply)
    return web.json_response({**envelope, "choices": [choice], "usage": _usage(reply)})


async def streamed(request: web.Request, exchange: Exchange, model: str, include_usage: bool) -> web.StreamResponse:
    response = web.StreamResponse(
        headers={"Content-Type": "text/event-stream", "Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    )
    await response.prepare(request)
    envelope = _envelope(exchange, "chat.completion.chunk", model)

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        return _event({**envelope, "choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]})

    await response.write(chunk({"role": "assistant", "content": ""}))
    text, event = _AppendOnlyText(), None
    try:
        while not isinstance(event, Reply):
            event = await _next_event(exchange, response)
            if isinstance(event, Reply) and event.outcome.is_error:
                await response.write(_event(RefusedRequest.of_reply(event).body))
                return response
            if addition := text.add(event):
                await response.write(chunk({"content": addition}))
    except AgentLoopError as error:
        await response.write(_event(RefusedRequest.of_error(error).body))
        return response
    envelope |= _pause_flag(event)
    usage = _event({**envelope, "choices": [], "usage": _usage(event)}) if include_usage else b""
    await response.write_eof(chunk({}, _finish_reason(event)) + usage + b"data: [DONE]\n\n")
    return response


async def _next_event(exchange: Exchange, response: web.StreamResponse) -> TurnEvent:
    while True:
        with anyio.move_on_after(_KEEP_ALIVE_SECONDS):
            return await anext(exchange)
        await response.write(b": working\n\n")


class _AppendOnlyText:
    """A stream cannot take text back. When a model call is retried, what it repeats is not sent twice."""

    def __init__(self) -> None:
        self._any_sent = False
        self._sent = ""
        """Of the current paragraph, which is one model call's text."""
        self._written = ""

    def add(self, event: TurnEvent) -> str:
        match event:
            case TextDelta(text):
                return self._show(self._written + text)
            case TextReset():
                self._written = ""
            case ToolStarted():
                self._sent = self._written = ""
            case Notice(text):
                addition = self._show(text)
                self._sent = self._written = ""
                return addition
            case Reply():
                return self._show(event.text if self._any_sent else _whole_text(event), final=True)
        return ""

    def _show(self, written: str, *, final: bool = False) -> str:
        self._written = written
        if self._sent == written or (self._sent.startswith(written) and not final):
            return ""
        continues = self._sent and written.startswith(self._sent)
        addition = written[len(self._sent) :] if continues else _BREAK * self._any_sent + written
        self._sent, self._any_sent = written, True
        return addition


def _whole_text(reply: Reply) -> str:
    return _BREAK.join([*reply.notices, reply.text])


def _envelope(exchange: Exchange, kind: str, model: str) -> dict[str, Any]:
    return {"id": f"chatcmpl-{exchange.receipt.id}", "object": kind, "created": int(time.time()), "model": model}


def _pause_flag(reply: Reply) -> dict[str, bool]:
    return {"paused": True} if reply.outcome == Outcome.PAUSED else {}


def _event(data: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(data)}\n\n".encode()


def _finish_reason(reply: Reply) -> str:
    return "length" if reply.outcome == Outcome.TRUNCATED else "stop"


def _usage(reply: Reply) -> dict[str, Any]:
    return {
        "prompt_tokens": reply.usage.input_tokens,
        "completion_tokens": reply.usage.output_tokens,
        "total_tokens": reply.usage.input_tokens + reply.usage.output_tokens,
        "prompt_tokens_details": {"cached_tokens": reply.usage.cached_tokens},
    }
