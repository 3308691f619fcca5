"""Builds one response from the events of Anthropic's Messages API."""

import json
from typing import Any

from agentloop.providers.model import LLMResponse, ProviderState, TextSink, ToolCall, Usage
from agentloop.providers.reader import Json, ReplyReader
from agentloop.text import clean

_FINISH_REASONS = {"end_turn": "stop", "stop_sequence": "stop", "tool_use": "tool_calls"}


class ClaudeReader(ReplyReader):
    format = "the format of Anthropic's Messages API"

    def __init__(self, model: str, on_text: TextSink) -> None:
        super().__init__(model, on_text)
        self._blocks: dict[int, dict[str, Any]] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}
        self._usage: dict[str, int] = {}

    def add(self, event: Json) -> None:
        match event["type"]:
            case "content_block_delta":
                for key in ("text", "thinking", "signature", "partial_json"):
                    if piece := event["delta"].get(key):
                        self._pieces.setdefault((event["index"], key), []).append(self._counted(piece))
                self._show(event["delta"].get("text"))
            case "content_block_start":
                self._start(event["index"], event["content_block"])
            case "message_start":
                self._count(event["message"].get("usage"))
            case "message_delta":
                self._count(event.get("usage"))
                self.finish_reason = event["delta"].get("stop_reason")
            case "message":
                for index, block in enumerate(event["content"]):
                    self._start(index, block)
                self._count(event.get("usage"))
                self.finish_reason = event.get("stop_reason")

    def response(self) -> LLMResponse:
        text, calls, thinking = "", [], []
        order: list[str | int] = []
        for index, block in self._blocks.items():
            if block["type"] == "text":
                text += clean(self._whole(index, "text"))
                order.append(len(text))
            elif block["type"] == "tool_use":
                arguments = self._whole(index, "partial_json") or json.dumps(block.get("input") or {})
                calls.append(ToolCall(block.get("id") or "", block.get("name") or "", arguments))
                order.append("call")
            elif block["type"] == "redacted_thinking" or self._whole(index, "signature"):
                keys = ("thinking", "signature") if block["type"] == "thinking" else ()
                thinking.append(block | {key: self._whole(index, key) for key in keys})
                order.append("thinking")
        state = ProviderState(self._model, signed={"thinking_blocks": thinking, "order": order} if thinking else {})
        reason = self.finish_reason or "stop"
        return LLMResponse(text, tuple(calls), _FINISH_REASONS.get(reason, reason), self._used(), state)

    def _start(self, index: int, block: Json) -> None:
        self._blocks[index] = {**block, "type": block["type"]}
        self._show(self._counted(block.get("text") or ""))

    def _whole(self, index: int, key: str) -> str:
        return "".join([self._blocks[index].get(key) or "", *self._pieces.get((index, key), ())])

    def _count(self, usage: Json | None) -> None:
        # The figures are totals so far, and a later event may leave some out.
        self._usage |= {key: value for key, value in (usage or {}).items() if value and isinstance(value, int)}

    def _used(self) -> Usage | None:
        keys = ("input_tokens", "output_tokens", "cache_read_input_tokens", "cache_creation_input_tokens")
        fresh, output, cached, written = (self._usage.get(key, 0) for key in keys)
        return Usage(fresh + cached + written, output, cached, written) if self._usage else None
