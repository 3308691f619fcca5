"""A model that says what it is told to."""

import asyncio
import inspect
import json
import re
import uuid
from collections import deque
from collections.abc import Callable, Sequence
from typing import Any

from agentloop.errors import ModelError, PromptTooLongError
from agentloop.providers.model import LLMResponse, Model, ModelRequest, TextSink, ToolCall
from agentloop.providers.wire import request_body
from agentloop.testing.rules import broken_rule


def call(tool: str, /, **arguments: Any) -> ToolCall:
    """A step that calls a tool. A list of them calls several in parallel."""
    return ToolCall("", tool, json.dumps(arguments))


class Hold:
    """A step that hangs until it is released, and then acts as `then`."""

    def __init__(self, then: "Step" = "Done.") -> None:
        self.then = then
        self.reached = asyncio.Event()
        self._released = asyncio.Event()

    def release(self) -> None:
        self._released.set()

    async def __call__(self, request: ModelRequest) -> "Step":
        self.reached.set()
        await self._released.wait()
        return self.then


Step = str | ToolCall | Sequence[ToolCall] | LLMResponse | Exception | Callable[[ModelRequest], Any]


class ScriptedModel(Model):
    """Answers each request with its next step, and with `default` after the last.

    A step is text, a `call(...)`, a list of calls, an `LLMResponse`, an exception to raise, or a function, plain or
    async, from the request to a step. Like a provider, it refuses an invalid history and one beyond `context_window`.
    """

    has_vision = True

    def __init__(
        self, *steps: Step, default: Step | None = None, context_window: int | None = None, name: str = "scripted"
    ) -> None:
        self.name = name
        self.context_window = context_window
        self.steps = deque(steps)
        self.default = default
        self.requests: list[ModelRequest] = []
        self.refusals: list[str] = []

    async def complete(self, request: ModelRequest, on_text: TextSink) -> LLMResponse:
        self.requests.append(request)
        if rule := broken_rule(request_body(request, self.name, mark_cache=False)["messages"]):
            self.refusals.append(rule)
            raise ModelError(f"Invalid request: {rule}.", status=400)
        if self.context_window and request.tokens > self.context_window:
            self.refusals.append(f"This model's maximum context length is {self.context_window} tokens.")
            raise PromptTooLongError(self.refusals[-1], window=self.context_window)
        response = await self._respond(request)
        for piece in re.findall(r"\s*\S+|\s+", response.content):
            on_text(piece)
        return response

    async def _respond(self, request: ModelRequest) -> LLMResponse:
        is_fixed = bool(self.steps) or not callable(self.default)
        step: Any = self.steps.popleft() if self.steps else self.default
        while callable(step):
            step = step(request)
            step = await step if inspect.isawaitable(step) else step
        if step is None:
            raise ModelError("The script has no more steps.", status=400, is_explained=True)
        if is_fixed and isinstance(step, ModelError):
            step.is_explained = True  # A search for its cause would use up the steps that follow.
        if isinstance(step, Exception):
            raise step
        if isinstance(step, str):
            return LLMResponse(step)
        if isinstance(step, LLMResponse):
            return step
        calls = tuple(
            ToolCall(each.id or f"call_{uuid.uuid4().hex[:12]}", each.name, each.arguments, each.extra)
            for each in ([step] if isinstance(step, ToolCall) else step)
        )
        return LLMResponse(tool_calls=calls, finish_reason="tool_calls")
