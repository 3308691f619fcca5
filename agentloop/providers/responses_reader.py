"""Builds one response from the events of OpenAI's Responses API."""

from typing import Any

from agentloop.providers.model import LLMResponse, ProviderState, TextSink, ToolCall, Usage
from agentloop.providers.reader import Json, ReplyReader
from agentloop.text import clean

_BETWEEN_MESSAGES = "\n\n"
_KEPT_FIELDS = {
    "reasoning": ("type", "id", "summary", "encrypted_content"),
    "message": ("type", "id", "phase"),
    "function_call": ("type", "id"),
}


class ResponsesReader(ReplyReader):
    format = "the format of OpenAI's Responses API"

    def __init__(self, model: str, on_text: TextSink) -> None:
        super().__init__(model, on_text)
        self._items: list[Json] = []
        self._shown_item: int | None = None
        self._response = LLMResponse()

    def error_in(self, event: Json) -> Any:
        inner = event.get("error") or (event.get("response") or {}).get("error")
        return inner or (event if event.get("type") == "error" else None)

    def add(self, event: Json) -> None:
        kind = event.get("type")
        if isinstance(delta := event.get("delta"), str):
            self._counted(delta)
            if kind in ("response.output_text.delta", "response.refusal.delta"):
                index = event.get("output_index", 0)
                self._show(delta if self._shown_item in (None, index) else _BETWEEN_MESSAGES + delta)
                self._shown_item = index
        elif kind == "response.output_item.done":
            self._items.append(event["item"])
        elif kind in ("response.completed", "response.incomplete", "response.failed"):
            self._end(event["response"])
        elif kind is None:
            self._end(event)

    def response(self) -> LLMResponse:
        return self._response

    def _end(self, reply: Json) -> None:
        text, calls, kept = "", [], []
        for item in reply["output"] or self._items:
            entry = {key: item[key] for key in _KEPT_FIELDS.get(item["type"], ()) if item.get(key) is not None}
            if item["type"] == "message":
                said = clean("".join(part.get("text") or part.get("refusal") or "" for part in item["content"]))
                text += _BETWEEN_MESSAGES + said if text and said else said
                entry["span"] = [len(text) - len(said), len(text)]
            elif item["type"] == "function_call":
                calls.append(ToolCall(item["call_id"], item["name"], item["arguments"]))
            kept += [entry] if entry else []
        if self._shown_item is None:
            self._show(text)
        self.finish_reason = _finish_reason(reply, has_calls=bool(calls))
        state = ProviderState(self._model, _reasoning(kept), keeps_reasoning=True)
        self._response = LLMResponse(text, tuple(calls), self.finish_reason, _usage(reply.get("usage")), state)


def _reasoning(items: list[dict[str, Any]]) -> Json:
    """The reply's items in their order. Text and arguments are in the transcript, and are not stored twice."""
    while items and items[-1]["type"] == "reasoning":
        items.pop()  # OpenAI refuses reasoning that nothing follows.
    # It has stored nothing, so it would not find reasoning by its id alone.
    is_whole = all("encrypted_content" in item for item in items if item["type"] == "reasoning")
    matters = any(item["type"] == "reasoning" or "phase" in item for item in items)
    return {"items": items} if is_whole and matters else {}


def _finish_reason(reply: Json, *, has_calls: bool) -> str:
    status = reply.get("status") or "completed"
    if status == "incomplete":
        is_filtered = (reply.get("incomplete_details") or {}).get("reason") == "content_filter"
        return "content_filter" if is_filtered else "length"
    return ("tool_calls" if has_calls else "stop") if status == "completed" else "error"


def _usage(usage: Json | None) -> Usage | None:
    if not usage:
        return None
    details = usage.get("input_tokens_details") or {}
    cached, written = (int(details.get(key) or 0) for key in ("cached_tokens", "cache_write_tokens"))
    return Usage(int(usage.get("input_tokens") or 0), int(usage.get("output_tokens") or 0), cached, written)
