"""The rules of a request that every provider accepts, checked on OpenAI-style messages and functions."""

import json
from collections.abc import Mapping, Sequence
from typing import Any


def text_of(message: Mapping[str, Any]) -> str:
    content = message.get("content") or ""
    return content if isinstance(content, str) else "".join(part.get("text", "") for part in content)


def broken_rule(messages: Sequence[Mapping[str, Any]]) -> str | None:
    if [message["role"] for message in messages[:2]] != ["system", "user"]:
        return "the history must start with one system message and then a user's"
    if messages[-1]["role"] == "assistant":
        return "the history must not end with the assistant"
    unanswered: set[str] = set()
    seen: set[str] = set()
    for index, message in enumerate(messages):
        role, calls = message["role"], message.get("tool_calls") or []
        if index and role == "system":
            return f"message {index} is a second system message"
        if not text_of(message).strip() and not calls:
            return f"message {index} is empty"
        if role == "tool":
            if message.get("tool_call_id") not in unanswered:
                return f"message {index} is a result without its call"
            unanswered.remove(message["tool_call_id"])
        elif unanswered:
            break
        elif index and role == messages[index - 1]["role"]:
            return f"roles must alternate, and message {index} does not"
        for call in calls:
            if call["id"] in seen or not _is_json_object(call["function"]["arguments"]):
                return f"message {index} has a call with a used id or with invalid JSON arguments"
            seen.add(call["id"])
            unanswered.add(call["id"])
    return "an assistant message with tool calls must be followed by tool messages" if unanswered else None


def broken_tool_rule(functions: Sequence[Mapping[str, Any]]) -> str | None:
    if len(functions) > 128:
        return "there may be at most 128 tools"
    for function in functions:
        name, schema = function["name"], function["parameters"]
        if schema.get("type") != "object" or "properties" not in schema:
            return f"the schema of {name} must be an object with properties"
        if schema.keys() & {"oneOf", "anyOf", "allOf", "enum", "not"}:
            return f"the schema of {name} may not have oneOf, anyOf, allOf, enum or not at the top level"
        if _has_array_without_items(schema):
            return f"the schema of {name} has an array without items"
    return None


def _has_array_without_items(value: object) -> bool:
    if isinstance(value, dict):
        return (value.get("type") == "array" and "items" not in value) or _has_array_without_items([*value.values()])
    return isinstance(value, list) and any(map(_has_array_without_items, value))


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
