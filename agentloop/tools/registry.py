"""Runs the model's calls. Whatever goes wrong becomes a result that the model can read."""

import asyncio
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import anyio

from agentloop.errors import ConfigError
from agentloop.logs import log_failure
from agentloop.providers.model import ToolCall
from agentloop.text import clean
from agentloop.tools.context import Context
from agentloop.tools.tool import BadArgumentsError, Tool


@dataclass(frozen=True, slots=True)
class ToolResult:
    text: str
    failed: bool = False

    @classmethod
    def error(cls, problem: str) -> "ToolResult":
        return cls(clean(f"Error: {problem}"), failed=True)


class ToolRegistry:
    def __init__(self, functions: Iterable[Callable[..., Any]]) -> None:
        self._tools: dict[str, Tool] = {}
        for tool in map(Tool, functions):
            if self._tools.setdefault(tool.spec.name, tool) is not tool:
                raise ConfigError(f"Two tools are named {tool.spec.name}.")
        self.specs = tuple(tool.spec for tool in self._tools.values())

    async def run(self, call: ToolCall, context: Context) -> ToolResult:
        tool = self._tools.get(call.name)
        if tool is None:
            return ToolResult.error(f"unknown tool {call.name!r}. Available: {', '.join(self._tools) or 'none'}.")
        try:
            return ToolResult(clean(await tool.run(call.arguments, context)))
        except BadArgumentsError as error:
            return ToolResult.error(f"invalid arguments, so {call.name} did not run. {error}")
        except (Exception, SystemExit, asyncio.CancelledError) as error:
            # A tool that awaits something cancelled raises CancelledError though nobody cancelled the turn.
            if isinstance(error, asyncio.CancelledError) and anyio.current_effective_deadline() == -math.inf:
                raise
            log_failure(f"The tool {call.name} failed", error)
            return ToolResult.error(f"{type(error).__name__}: {error}")
