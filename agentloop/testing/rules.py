"""The rules of a history that every provider accepts, checked on OpenAI-style messages."""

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


def _is_json_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False
