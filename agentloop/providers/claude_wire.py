"""A request in the format of Anthropic's Messages API."""

import base64
import json
from collections.abc import Mapping
from typing import Any

from agentloop.providers.model import ChatMessage, Image, InlineDocument, ModelRequest
from agentloop.providers.output_schemas import for_claude
from agentloop.providers.wire import cache_breakpoints, portable_id, thinking_by_message

Block = dict[str, Any]
# Blocks that came through litellm have other fields too, which Anthropic refuses.
_THINKING_FIELDS = ("type", "thinking", "signature", "data")
_NO_TOOL = {"name": "no_tool", "description": "Never call this.", "input_schema": {"type": "object", "properties": {}}}


def request_body(request: ModelRequest, model: str, params: Mapping[str, Any]) -> dict[str, Any]:
    body: dict[str, Any] = {**params, "messages": []}
    marked = cache_breakpoints(request)
    for index, (message, signed) in enumerate(thinking_by_message(request, model, keeps_order=True)):
        blocks = _reply(message, signed) if message.role == "assistant" else _input(message)
        if index in marked and blocks:
            blocks[-1]["cache_control"] = {"type": "ephemeral"}
        role = "assistant" if message.role == "assistant" else "user"
        if message.role == "system":
            body["system"] = [*body.get("system", ()), *blocks]
        elif body["messages"] and body["messages"][-1]["role"] == role:
            body["messages"][-1]["content"] += blocks
        else:
            body["messages"].append({"role": role, "content": blocks})
    if request.tools:
        body["tools"] = [
            {"name": tool.name, "input_schema": tool.parameters, "type": "custom", "description": tool.description}
            for tool in request.tools
        ]
    elif any(message.tool_calls for message in request.messages):
        # A history with calls is refused unless some tool is defined.
        body |= {"tools": [_NO_TOOL], "tool_choice": {"type": "none"}}
    if request.output:
        output = {"type": "json_schema", "schema": for_claude(request.output)}
        body["output_config"] = {**params.get("output_config", {}), "format": output}
    return body


def _input(message: ChatMessage) -> list[Block]:
    files: list[Block] = [{"type": "image", "source": _source(image)} for image in message.images]
    files += [{"type": "document", "source": _source(each), "title": each.name} for each in message.documents]
    if message.role != "tool":
        return [*files, *_text(message.content)]
    content = [*files, *_text(message.content)] if files else message.content
    return [{"type": "tool_result", "tool_use_id": portable_id(message.tool_call_id or ""), "content": content}]


def _reply(message: ChatMessage, signed: Mapping[str, Any]) -> list[Block]:
    """`order` names each block as the model wrote it: "thinking", "call", or where a text ends."""
    thinking = [
        {key: each[key] for key in _THINKING_FIELDS if key in each} for each in signed.get("thinking_blocks", ())
    ]
    calls = [
        {"type": "tool_use", "id": portable_id(call.id), "name": call.name, "input": json.loads(call.arguments)}
        for call in message.tool_calls
    ]
    blocks, used = [], 0
    for entry in signed.get("order", ()):
        if isinstance(entry, int):
            blocks += _text(message.content[used:entry])
            used = entry
        elif waiting := thinking if entry == "thinking" else calls:
            blocks.append(waiting.pop(0))
    return [*blocks, *thinking, *_text(message.content[used:]), *calls]


def _text(text: str) -> list[Block]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _source(file: Image | InlineDocument) -> Block:
    return {"type": "base64", "media_type": file.media_type, "data": base64.b64encode(file.data).decode()}
