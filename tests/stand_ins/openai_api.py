"""OpenAI as it serves GPT-5.6 and later: with reasoning on, function tools work only on /responses."""

import itertools
import json

from aiohttp import web

from tests.stand_ins.loopback import Loopback

PARAMETERS = {
    *("model", "input", "instructions", "tools", "tool_choice", "parallel_tool_calls", "stream", "stream_options"),
    *("store", "include", "reasoning", "text", "max_output_tokens", "metadata", "service_tier", "truncation"),
    *("user", "safety_identifier", "prompt_cache_key", "temperature", "top_p"),
}
USAGE = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 800},
    "output_tokens": 100,
    "output_tokens_details": {"reasoning_tokens": 60},
    "total_tokens": 1100,
}


class OpenAI(Loopback):
    """Each reply is a list of texts and of calls, which are (name, arguments). After the last, it says "OK."."""

    def __init__(self, *replies):
        super().__init__()
        self.replies = list(replies)
        self.keys = set()
        self._numbers = itertools.count(1)

    @property
    def url(self):
        return f"{self._origin}/v1"

    def bodies(self, method):
        return [call.params for call in self.calls if call.method == method]

    def _routes(self):
        return [web.post("/v1/chat/completions", self._chat), web.post("/v1/responses", self._responses)]

    async def _read(self, method, http):
        self._record(method, body := await http.json())
        self.keys.add(http.headers.get("Authorization", "").removeprefix("Bearer "))
        return body

    async def _chat(self, http):
        body = await self._read("chat", http)
        if body.get("tools") and body.get("reasoning_effort") != "none":
            return _refusal(
                f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
                "reasoning_effort",
            )
        chunk = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
        choice = {"index": 0, "finish_reason": "stop"}
        message = {"role": "assistant", "content": "OK."}
        if not body.get("stream"):
            return web.json_response(chunk | {"object": "chat.completion", "choices": [choice | {"message": message}]})
        chunk |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    async def _responses(self, http):
        body = await self._read("responses", http)
        if fault := next(_faults(body), None):
            self.violations.append(fault)
            return _refusal(fault)
        parts = self.replies.pop(0) if self.replies else ["OK."]
        thought = {"type": "reasoning", "id": f"rs_{next(self._numbers)}", "summary": []}
        response = {
            "id": f"resp_{next(self._numbers)}",
            "object": "response",
            "created_at": 1,
            "model": body["model"],
            "status": "completed",
            "error": None,
            "incomplete_details": None,
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": body.get("tools", []),
            "output": [thought, *map(self._item, parts)],
            "usage": USAGE,
        }
        if not body.get("stream"):
            return web.json_response(response)
        lines = [
            f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **data})}\n\n"
            for number, (kind, data) in enumerate(_events(response))
        ]
        return web.Response(text="".join(lines), content_type="text/event-stream")

    def _item(self, part):
        number = next(self._numbers)
        if isinstance(part, str):
            content = [{"type": "output_text", "text": part, "annotations": []}]
            return {
                "type": "message",
                "id": f"msg_{number}",
                "status": "completed",
                "role": "assistant",
                "content": content,
            }
        call = {"call_id": f"call_{number}", "name": part[0], "arguments": json.dumps(part[1])}
        return {"type": "function_call", "id": f"fc_{number}", "status": "completed", **call}


def _refusal(message, param=None):
    error = {"message": message, "type": "invalid_request_error", "param": param, "code": None}
    return web.json_response({"error": error}, status=400)


def _faults(body):
    for name in body.keys() - PARAMETERS:
        yield f"Unknown parameter: '{name}'."
    if "include_usage" in (body.get("stream_options") or {}):
        yield "Unknown parameter: 'stream_options.include_usage'."
    if "/" in body["model"]:
        yield f"The requested model '{body['model']}' does not exist."
    if any("name" not in tool for tool in body.get("tools", ())):
        yield "Missing required parameter: 'tools[0].name'."
    calls, outputs = (
        {item["call_id"] for item in body["input"] if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    for call_id in calls - outputs:
        yield f"No tool output found for function call {call_id}."
    for call_id in outputs - calls:
        yield f"No tool call found for function call output with call_id {call_id}."
    for item in body["input"]:
        expected = ("output_text", "refusal") if item.get("role") == "assistant" else ("input_text", "input_image")
        for part in item["content"] if isinstance(item.get("content"), list) else ():
            if part["type"] not in expected:
                yield f"Invalid value: '{part['type']}'."


def _events(response):
    begun = {"response": response | {"status": "in_progress", "output": [], "usage": None}}
    yield "response.created", begun
    yield "response.in_progress", begun
    for index, item in enumerate(response["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty = {key: type(item[key])() for key in ("content", "arguments") if key in item}
        yield "response.output_item.added", {"output_index": index, "item": item | empty | {"status": "in_progress"}}
        if item["type"] == "function_call":
            for piece in _halves(item["arguments"]):
                yield "response.function_call_arguments.delta", at | {"delta": piece}
            yield "response.function_call_arguments.done", at | {"arguments": item["arguments"]}
        for part in item.get("content", ()):
            at |= {"content_index": 0}
            yield "response.content_part.added", at | {"part": part | {"text": ""}}
            for piece in _halves(part["text"]):
                yield "response.output_text.delta", at | {"delta": piece}
            yield "response.output_text.done", at | {"text": part["text"]}
            yield "response.content_part.done", at | {"part": part}
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield "response.completed", {"response": response}


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]
