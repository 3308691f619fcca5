"""One message line of a nanobot session as a message."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import PureWindowsPath
from typing import Any

from agentloop.sessions.records import message_from_json
from agentloop.sessions.transcript import Message

_AUTOMATIC = ("_automation_turn", "_cron_turn", "injected_event")
_FAILURES = ("[Assistant reply unavailable", "Error: Task interrupted before")


def message_of(row: Mapping[str, Any]) -> Message | None:
    """None for a row that is no part of the conversation. Raises ValueError, naming the field."""
    if _is_marked(row, "_command") or _is_marked(row, "_hidden_history"):
        return None
    fields = {name: row[name] for name in ("role", "timestamp", "name", "tool_calls", "tool_call_id") if name in row}
    message = message_from_json(fields | {"content": [*_parts(row), *_attachments(row)]})
    if message.role == "tool" or message.tool_calls:
        return message
    if not message.content.strip() or (message.role == "assistant" and message.content.startswith(_FAILURES)):
        return None
    if any(_is_marked(row, name) for name in _AUTOMATIC):
        return replace(message, role="user", automatic=True)
    return message


def _is_marked(row: Mapping[str, Any], name: str) -> bool:
    return row.get(name) not in (None, False)


def _parts(row: Mapping[str, Any]) -> list[object]:
    content, marker = row.get("content"), row.get("_runtime_context")
    suffix, blocks = (marker.get("suffix"), marker.get("blocks")) if isinstance(marker, dict) else (None, None)
    if isinstance(content, str) and isinstance(suffix, str) and suffix and content.endswith(suffix):
        content = content.removesuffix(suffix).removesuffix("\n\n")
    if not isinstance(content, list):
        return [] if content in (None, "") else [content]
    if isinstance(blocks, list) and blocks and content[-len(blocks) :] == blocks:
        content = content[: -len(blocks)]
    return ["[Attachment, not kept]" if isinstance(each, dict) and "text" not in each else each for each in content]


def _attachments(row: Mapping[str, Any]) -> list[str]:
    paths = row["media"] if isinstance(row.get("media"), list) else []
    return [f"[Attachment, not kept: {PureWindowsPath(str(each)).name[:200]}]" for each in paths]
