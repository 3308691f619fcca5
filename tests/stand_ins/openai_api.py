"""OpenAI as it serves GPT-5.6 and later: with reasoning on, function tools work only on /responses."""

import itertools
import json
import re

from aiohttp import web

from agentloop.testing.rules import broken_tool_rule
from tests.stand_ins.loopback import Loopback
from tests.stand_ins.sdk_types import chat_faults, responses_faults

THINK = object()
USAGE = {
    "input_tokens": 1000,
    "input_tokens_details": {"cached_tokens": 800},
    "output_tokens": 100,
    "output_tokens_details": {"reasoning_tokens": 60},
    "total_tokens": 1100,
}


class OpenAI(Loopback):
    """Each reply is a list of texts, of calls, which are (name, arguments), and of THINK. After the last: "OK.".

    A reply starts with reasoning in any case, unless the model is a GPT-4.
    """

    def __init__(self, *replies):
        super().__init__()
        self.replies = list(replies)
        self.keys = set()
        self.ending = {}
        self._follower = {}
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
        is_older = re.match(r"o\d|gpt-4|gpt-5(-|$)", body["model"])
        if body.get("tools") and body.get("reasoning_effort") != "none" and not is_older:
            return _refusal(
                f"Function tools with reasoning_effort are not supported for {body['model']} in /v1/chat/completions. "
                "To use function tools, use /v1/responses or set reasoning_effort to 'none'.",
                "reasoning_effort",
            )
        if fault := next(itertools.chain(chat_faults(body), _chat_faults(body)), None):
            self.violations.append(fault)
            return _refusal(fault)
        chunk = {"id": "chatcmpl-1", "created": 1, "model": body["model"]}
        choice = {"index": 0, "finish_reason": "stop"}
        message = {"role": "assistant", "content": "OK."}
        if not body.get("stream"):
            return web.json_response(chunk | {"object": "chat.completion", "choices": [choice | {"message": message}]})
        chunk |= {"object": "chat.completion.chunk", "choices": [choice | {"delta": message}]}
        return web.Response(text=f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n", content_type="text/event-stream")

    async def _responses(self, http):
        body = await self._read("responses", http)
        if fault := next(itertools.chain(responses_faults(body), _faults(body), self._order_faults(body)), None):
            self.violations.append(fault)
            return _refusal(fault)
        parts = self.replies.pop(0) if self.replies else ["OK."]
        output = [self._item(part, body) for part in [*[THINK] * _reasons(body), *parts]]
        pairs = itertools.pairwise([*output, {"id": "nothing"}])
        self._follower |= {one["id"]: other["id"] for one, other in pairs if one["type"] == "reasoning"}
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
            "output": output,
            "usage": USAGE,
            **self.ending,
        }
        if not body.get("stream"):
            return web.json_response(response)
        return web.Response(text=stream(response), content_type="text/event-stream")

    def _order_faults(self, body):
        for before, item in itertools.pairwise([{}, *body["input"]]):
            if item.get("type") == "reasoning" and item.get("encrypted_content") != f"sealed {item['id']}":
                yield f"Item with id '{item['id']}' not found. Items are not persisted when `store` is set to false."
            if before.get("type") == "reasoning" and item.get("id") != self._follower.get(before["id"]):
                yield f"Item '{before['id']}' of type 'reasoning' was provided without its required following item."
            if item.get("id") in self._follower.values() and before.get("type") != "reasoning":
                yield f"Item '{item['id']}' was provided without its required 'reasoning' item."

    def _item(self, part, body):
        number = next(self._numbers)
        if part is THINK:
            sealed = f"sealed rs_{number}" if "reasoning.encrypted_content" in body.get("include", ()) else None
            return {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": sealed}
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
    if "/" in body["model"]:
        yield f"The requested model '{body['model']}' does not exist."
    if rule := broken_tool_rule(body.get("tools", ())):
        yield rule
    if not _reasons(body) and "reasoning.encrypted_content" in body.get("include", ()):
        yield "Encrypted content is not supported with this model."
    yield from _sampling_faults(body, body.get("reasoning", {}).get("effort"))
    yield from _format_faults(body.get("text", {}).get("format", {}))
    calls, outputs = (
        {item["call_id"] for item in body["input"] if item.get("type") == kind}
        for kind in ("function_call", "function_call_output")
    )
    for call_id in calls - outputs:
        yield f"No tool output found for function call {call_id}."
    for call_id in outputs - calls:
        yield f"No tool call found for function call output with call_id {call_id}."


def _chat_faults(body):
    if rule := broken_tool_rule([tool["function"] for tool in body.get("tools", ())]):
        yield rule
    if _reasons(body) and "max_tokens" in body:
        yield "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens'."
    yield from _sampling_faults(body, body.get("reasoning_effort"))
    yield from _format_faults(body.get("response_format", {}).get("json_schema", {}))


def _reasons(body):
    return not body["model"].startswith("gpt-4")


def _sampling_faults(body, effort):
    if _reasons(body) and effort != "none":
        for name in body.keys() & {"temperature", "top_p", "presence_penalty", "frequency_penalty", "stop"}:
            yield f"Unsupported parameter: '{name}' is not supported with this model."


def _format_faults(output):
    if "schema" not in output:
        return
    if output["schema"].get("type") != "object" or not re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", output["name"]):
        yield "The schema must be of type object, and have a plain name."
    nodes = []
    json.loads(json.dumps(output["schema"]), object_hook=lambda node: nodes.append(node) or node)
    for node in nodes if output.get("strict") else ():
        is_closed = node.get("additionalProperties") is False and {*node["required"]} == node["properties"].keys()
        if node.get("type") == "object" and not is_closed:
            yield "'additionalProperties' must be false, and 'required' must list every property."
        if node.keys() & {"oneOf", "allOf", "not", "uniqueItems", "prefixItems"} or ("$ref" in node and len(node) > 1):
            yield f"A keyword of {sorted(node)} is not permitted."


def stream(response):
    return "".join(
        f"event: {kind}\ndata: {json.dumps({'type': kind, 'sequence_number': number, **data})}\n\n"
        for number, (kind, data) in enumerate(_events(response))
    )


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
            for piece in re.findall(r"\S+\s*|\s+", part["text"]):
                yield "response.output_text.delta", at | {"delta": piece}
            yield "response.output_text.done", at | {"text": part["text"]}
            yield "response.content_part.done", at | {"part": part}
        yield "response.output_item.done", {"output_index": index, "item": item}
    yield f"response.{response['status']}", {"response": response}


def _halves(text):
    return text[: len(text) // 2], text[len(text) // 2 :]
