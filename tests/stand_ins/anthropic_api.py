"""Anthropic's Messages API. Like the newest models, it binds each thinking block to all that came before it."""

import hashlib
import itertools
import json
import re

from aiohttp import web

from tests.stand_ins.loopback import Loopback
from tests.stand_ins.sdk_types import messages_faults

THINK, REDACTED = object(), object()
USAGE = {"input_tokens": 10, "output_tokens": 5, "cache_read_input_tokens": 100, "cache_creation_input_tokens": 20}
ONLY_ADAPTIVE = re.compile("opus-4-[78]|claude-[a-z]+-5")
UNSUPPORTED_IN_OUTPUT = {"minimum", "maximum", "multipleOf", "minLength", "maxLength", "maxItems", "oneOf"}


class Anthropic(Loopback):
    """Each reply is a list of texts, of calls, which are (name, arguments), and of THINK. After the last: "OK."."""

    def __init__(self, *replies):
        super().__init__()
        self.replies = list(replies)
        self.stop_reason = None
        self.headers = []
        self._numbers = itertools.count(1)

    @property
    def url(self):
        return self._origin

    @property
    def bodies(self):
        return [call.params for call in self.calls]

    def _routes(self):
        return [web.post("/v1/messages", self._messages)]

    async def _messages(self, http):
        self._record("messages", body := await http.json())
        self.headers.append(http.headers)
        if "structured-outputs" in http.headers.get("anthropic-beta", "") and "output_format" in body:
            body["output_config"] = {"format": body.pop("output_format")}
        unversioned = ["anthropic-version: header is required"] * ("anthropic-version" not in http.headers)
        if fault := next(itertools.chain(unversioned, messages_faults(body), _faults(body)), None):
            self.violations.append(fault)
            error = {"type": "invalid_request_error", "message": fault}
            return web.json_response({"type": "error", "error": error}, status=400)
        content = []
        for part in self.replies.pop(0) if self.replies else ["OK."]:
            content.append(self._block(part, _signature(body, len(body["messages"]), content)))
        reply = message(body["model"], content, self.stop_reason)
        if not body.get("stream"):
            return web.json_response(reply)
        return web.Response(text=stream(reply), content_type="text/event-stream")

    def _block(self, part, signature):
        if part is THINK:
            return {"type": "thinking", "thinking": "Let me see.", "signature": signature}
        if part is REDACTED:
            return {"type": "redacted_thinking", "data": signature}
        if isinstance(part, str):
            return {"type": "text", "text": part}
        return {"type": "tool_use", "id": f"toolu_{next(self._numbers)}", "name": part[0], "input": part[1]}


def message(model, content, stop_reason=None):
    stop_reason = stop_reason or ("tool_use" if any(each["type"] == "tool_use" for each in content) else "end_turn")
    head = {"id": "msg_1", "type": "message", "role": "assistant", "model": model}
    return head | {"content": content, "stop_reason": stop_reason, "stop_sequence": None, "usage": USAGE}


def stream(reply):
    events = [("message_start", {"message": reply | {"content": [], "stop_reason": None}}), ("ping", {})]
    for index, block in enumerate(reply["content"]):
        empty = {key: type(block[key])() for key in ("text", "thinking", "signature", "input") if key in block}
        events.append(("content_block_start", {"index": index, "content_block": block | empty}))
        events += [("content_block_delta", {"index": index, "delta": delta}) for delta in _deltas(block)]
        events.append(("content_block_stop", {"index": index}))
    ending = {"delta": {"stop_reason": reply["stop_reason"]}, "usage": {"output_tokens": USAGE["output_tokens"]}}
    events += [("message_delta", ending), ("message_stop", {})]
    return "".join(f"event: {kind}\ndata: {json.dumps({'type': kind, **data})}\n\n" for kind, data in events)


def _deltas(block):
    for key in block.keys() & {"text", "thinking"}:
        yield from ({"type": f"{key}_delta", key: piece} for piece in re.findall(r"\S+\s*|\s+", block[key]))
    if "signature" in block:
        yield {"type": "signature_delta", "signature": block["signature"]}
    if "input" in block:
        pieces = ["", *re.findall(".{1,5}", json.dumps(block["input"]))] if block["input"] else [""]
        yield from ({"type": "input_json_delta", "partial_json": piece} for piece in pieces)


def unmarked(value):
    return json.loads(json.dumps(value), object_hook=lambda each: {k: each[k] for k in each if k != "cache_control"})


def _signature(body, length, blocks):
    prefix = unmarked([body.get("system"), body.get("tools"), body["messages"][:length], blocks])
    return hashlib.sha256(json.dumps(prefix, sort_keys=True).encode()).hexdigest()


def _faults(body):
    yield from _param_faults(body)
    if json.dumps(body).count('"cache_control"') > 4:
        yield "A maximum of 4 blocks with cache_control may be provided."
    if (body["messages"][0]["role"], body["messages"][-1]["role"]) != ("user", "user"):
        yield "The conversation must start and end with a user message."
    for tool in body.get("tools", ()):
        if tool["input_schema"].get("type") != "object" or tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}:
            yield "input_schema must be an object, without oneOf, allOf, or anyOf at the top level"
    calls = []
    for index, each in enumerate(body["messages"]):
        blocks = each["content"]
        results = [block.get("tool_use_id") for block in blocks]
        if not blocks or set(results[: len(calls)]) != set(calls) or any(results[len(calls) :]):
            yield f"messages.{index}: each tool_use needs its tool_result, first in the next message"
        calls = [block["id"] for block in blocks if block["type"] == "tool_use"]
        if calls and not (body.get("tools") and all(re.fullmatch(r"[a-zA-Z0-9_-]+", call) for call in calls)):
            yield f"messages.{index}: a tool_use needs a plain id, and `tools`"
        for at, block in enumerate(blocks):
            if block["type"] == "text" and not block["text"].strip():
                yield "text content blocks must contain non-whitespace text"
            if "thinking" in block["type"]:
                signature = block.get("signature") or block.get("data")
                if signature != _signature(body, index, blocks[:at]):
                    yield f"messages.{index}.content.{at}: the block is bound to a different conversation"


def _param_faults(body):
    thinking, is_new = body.get("thinking", {"type": "disabled"}), ONLY_ADAPTIVE.search(body["model"])
    if thinking["type"] == ("enabled" if is_new else "adaptive") and "-4-6" not in body["model"]:
        yield f"thinking.type.{thinking['type']} is not supported for this model"
    if thinking["type"] == "enabled" and not 1024 <= thinking["budget_tokens"] < body["max_tokens"]:
        yield "`max_tokens` must be greater than `thinking.budget_tokens`"
    sampling = body.keys() & {"temperature", "top_p", "top_k"}
    if sampling >= {"temperature", "top_p"} or (sampling and (is_new or thinking["type"] != "disabled")):
        yield f"{sorted(sampling)} cannot be used here"
    nodes = []
    json.loads(json.dumps(body.get("output_config", {})), object_hook=lambda node: nodes.append(node) or node)
    for node in nodes:
        if node.get("type") == "object" and node.get("additionalProperties") is not False:
            yield "For 'object' type, 'additionalProperties' must be explicitly set to false"
        if node.keys() & UNSUPPORTED_IN_OUTPUT:
            yield f"{node.keys() & UNSUPPORTED_IN_OUTPUT} is not supported"
        if any(f'"#/$defs/{name}"' in json.dumps(each) for name, each in node.get("$defs", {}).items()):
            yield "Circular reference detected in schema definitions"
