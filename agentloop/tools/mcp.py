"""An MCP server's tools. The connection lives in a task of its own, so that its failures stay there."""

import hashlib
import json
import os
import re
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

import anyio

from agentloop.config.schema import McpServerSettings
from agentloop.errors import ToolError
from agentloop.logs import log_failure
from agentloop.providers.model import ToolSpec
from agentloop.tools.context import Context
from agentloop.tools.policy import ToolGroup
from agentloop.tools.secrets import without_credentials
from agentloop.tools.tool import BadArgumentsError

if TYPE_CHECKING:
    from mcp import Client
    from mcp.types import CallToolResult

_CONNECT_SECONDS = 20
_LONGEST_BACKOFF_SECONDS = 300
_PROBE_SECONDS = 1
_MOST_PAGES = 20
_UNFIT_IN_NAME = re.compile("[^A-Za-z0-9_-]")


@dataclass(frozen=True, slots=True)
class McpTool:
    spec: ToolSpec
    server: "McpServer"
    remote_name: str
    group: ToolGroup = ToolGroup.MCP
    unmasks: tuple[str, ...] = ()

    def check(self, arguments: str) -> dict[str, object]:
        try:
            values = json.loads(arguments.strip() or "{}")
        except ValueError as error:
            raise BadArgumentsError(f"Invalid JSON: {error}") from None
        if not isinstance(values, dict):
            raise BadArgumentsError("The arguments must be a JSON object.")
        return values

    async def run(self, arguments: str, context: Context) -> str:
        return await self.server.call(self.remote_name, self.check(arguments))


class McpServer:
    def __init__(self, name: str, settings: McpServerSettings) -> None:
        self.name = name
        self._settings = settings
        self.tools: list[McpTool] = []
        """They stay listed while the server is down, which keeps the prompt's prefix."""
        self.first_attempt_ended = anyio.Event()
        self.listed = anyio.Event()
        """Set once `tools` is known."""
        self.trouble = ""
        self._client: Client | None = None
        self._attempt_ended = anyio.Event()
        self._reconnect = anyio.Event()

    async def run(self) -> None:
        """Stay connected until cancelled."""
        await anyio.to_thread.run_sync(import_module, "mcp", abandon_on_cancel=True)
        failures = 0
        while True:
            try:
                with anyio.fail_after(_CONNECT_SECONDS) as connecting:
                    async with self._connected() as client:
                        await self._list_tools(client)
                        connecting.deadline, failures, self.trouble = float("inf"), 0, ""
                        self._end_attempt(client)
                        await self._reconnect.wait()
            except Exception as error:
                log_failure(f"The MCP server {self.name} failed", error)
                self.trouble, failures = _cause(error), failures + 1
                self._end_attempt(None)
                with anyio.move_on_after(min(2**failures, _LONGEST_BACKOFF_SECONDS)):
                    await self._reconnect.wait()

    async def call(self, tool: str, arguments: dict[str, object]) -> str:
        if self._client is None:
            self._reconnect.set()
            await self._attempt_ended.wait()
        if (client := self._client) is None:
            raise ToolError(f"the MCP server {self.name} cannot be reached: {self.trouble}")
        try:
            with anyio.fail_after(self._settings.timeout_seconds):
                result = await client.call_tool(tool, arguments)
        except Exception as error:
            await self._drop_if_dead(client)
            # Never sent again: the server may have acted before it failed.
            raise ToolError(f"the MCP server {self.name} gave no result, outcome unknown: {_cause(error)}") from None
        if result.is_error:
            raise ToolError(_text(result))
        return _text(result)

    async def _drop_if_dead(self, client: "Client") -> None:
        """One slow or refused call must not cut off other chats' calls, so a server that still answers is kept."""
        try:
            with anyio.fail_after(_PROBE_SECONDS):
                await client.list_tools()
        except Exception:
            if self._client is client:
                self._client = None
                self._reconnect.set()

    def _end_attempt(self, client: "Client | None") -> None:
        self._client, self._reconnect = client, anyio.Event()
        self._attempt_ended.set()
        self._attempt_ended = anyio.Event()
        self.first_attempt_ended.set()

    @asynccontextmanager
    async def _connected(self) -> AsyncIterator["Client"]:
        import httpx2
        from mcp import Client, StdioServerParameters, stdio_client
        from mcp.client.streamable_http import streamable_http_client

        settings = self._settings
        async with AsyncExitStack() as stack:
            if settings.url:
                http = httpx2.AsyncClient(headers=settings.headers, timeout=httpx2.Timeout(_CONNECT_SECONDS, read=None))
                transport = streamable_http_client(settings.url, http_client=await stack.enter_async_context(http))
            else:
                # Its own log could quote what people said.
                silence = stack.enter_context(Path(os.devnull).open("w"))  # noqa: SIM115
                program = StdioServerParameters(command=settings.command or "", args=[*settings.args], env=settings.env)
                transport = stdio_client(program, errlog=silence)
            yield await stack.enter_async_context(Client(transport, cache=None))

    async def _list_tools(self, client: "Client") -> None:
        tools, cursor = [], None
        for _ in range(_MOST_PAGES):
            page = await client.list_tools(cursor=cursor)
            for each in page.tools:
                spec = ToolSpec(self._public_name(each.name), each.description or "", each.input_schema)
                tools.append(McpTool(spec, self, each.name))
            if not (cursor := page.next_cursor):
                break
        self.tools = sorted(tools, key=lambda tool: tool.spec.name)
        self.listed.set()

    @property
    def prefix(self) -> str:
        """What the names of its tools start with."""
        return _UNFIT_IN_NAME.sub("_", f"mcp_{self.name}_")[:57]

    def _public_name(self, tool: str) -> str:
        wanted = f"mcp_{self.name}_{tool}"
        name = _UNFIT_IN_NAME.sub("_", wanted)
        return (
            name
            if name == wanted and len(name) <= 64
            else f"{name[:57]}_{hashlib.sha256(wanted.encode()).hexdigest()[:6]}"
        )


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return (
        "it timed out" if isinstance(error, TimeoutError) else without_credentials(str(error)) or type(error).__name__
    )


def _text(result: "CallToolResult") -> str:
    parts = [
        getattr(getattr(part, "resource", part), "text", None) or f"[{part.type}, not shown]" for part in result.content
    ]
    return "\n".join(parts) if parts or result.structured_content is None else json.dumps(result.structured_content)
