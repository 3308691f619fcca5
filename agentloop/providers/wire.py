"""A request in OpenAI's chat format, which litellm takes too."""

import base64
import hashlib
import re
from typing import Any

from agentloop.providers.model import ChatMessage, Image, ModelRequest

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def is_claude(model: str) -> bool:
    return "claude" in model.lower() or model.startswith("anthropic/")


def request_body(request: ModelRequest, model: str, *, mark_cache: bool) -> dict[str, Any]:
    call_ids: dict[str, str] = {}
    messages = [_message(message, model, call_ids) for message in request.messages]
    if mark_cache and request.purpose == "turn":
        _mark_cache_breakpoints(messages, model)
    for wire, message in zip(messages, request.messages, strict=True):
        if message.images:
            text = [{"type": "text", "text": wire["content"]}] if isinstance(wire["content"], str) else wire["content"]
            wire["content"] = [*map(_image, message.images), *text]
    body: dict[str, Any] = {"messages": messages}
    if request.tools:
        body["tools"] = [
            {
                "type": "function",
                "function": {"name": tool.name, "description": tool.description, "parameters": tool.parameters},
            }
            for tool in request.tools
        ]
    return body


def _message(message: ChatMessage, model: str, call_ids: dict[str, str]) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.content or None}
    if message.tool_call_id is not None:
        wire["tool_call_id"] = call_ids.get(message.tool_call_id, message.tool_call_id)
    own = message.state if message.state and message.state.model == model else None
    if message.tool_calls:
        call_ids.update({call.id: call.id if own else _portable(call.id) for call in message.tool_calls})
        wire["tool_calls"] = [
            {
                **(call.extra if own else {}),
                "id": call_ids[call.id],
                "type": "function",
                "function": {"name": call.name, "arguments": call.arguments},
            }
            for call in message.tool_calls
        ]
        if model.startswith(("deepseek", "openai/deepseek")):
            # DeepSeek refuses a call without this field, even one that another model made.
            wire["reasoning_content"] = ""
    if own:
        wire |= {**own.reasoning, **own.signed}
    return wire


def _image(image: Image) -> dict[str, Any]:
    url = f"data:{image.media_type};base64,{base64.b64encode(image.data).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}


def _portable(call_id: str) -> str:
    return call_id if _PORTABLE_ID.fullmatch(call_id) else f"call_{hashlib.sha256(call_id.encode()).hexdigest()[:24]}"


def _mark_cache_breakpoints(messages: list[dict[str, Any]], model: str) -> None:
    """Mark the system prompt, the end of the last request and the end of this one.

    The middle mark is there because Anthropic looks back only 20 blocks, and a step of parallel calls can add more.
    """
    last_reply = max((index for index, message in enumerate(messages) if message["role"] == "assistant"), default=1)
    marked = {0, last_reply - 1, len(messages) - 1}
    for index, message in enumerate(messages):
        mark = {"cache_control": {"type": "ephemeral"}} if index in marked else {}
        if message["role"] == "tool" and not model.startswith("openrouter/"):
            message |= mark  # litellm puts this on the result's own block.
        elif message["role"] != "assistant":
            # Unmarked messages get the same shape, so that one does not change when its mark moves on.
            message["content"] = [{"type": "text", "text": message["content"], **mark}]
