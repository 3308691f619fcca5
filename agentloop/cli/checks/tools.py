"""The shell's confinement, the workspace and the MCP servers."""

from collections.abc import AsyncIterator

import anyio

from agentloop.cli.checks.finding import Finding
from agentloop.config import Config
from agentloop.text import counted
from agentloop.tools.folder import owners_folder
from agentloop.tools.mcp import McpServer
from agentloop.tools.sandbox import why_unavailable
from agentloop.tools.skills import Library


async def findings(config: Config) -> AsyncIterator[Finding]:
    yield _shell(config)
    workspace = owners_folder(config)
    shelf = Library(workspace).shelf()
    yield Finding("ok", "workspace", f"{workspace.root}, with {counted(len(shelf.skills), 'skill')}")
    for fault in shelf.faults:
        yield Finding("warning", "workspace", fault)
    for name, server in config.mcp_servers.items():
        yield await _mcp(McpServer(name, server))


def _shell(config: Config) -> Finding:
    reason = "`shell.sandbox` is off" if config.shell.sandbox == "off" else why_unavailable()
    if reason is None:
        return Finding("ok", "shell", "bubblewrap confines commands to the workspace")
    if config.shell.sandbox == "required":
        return Finding("failed", "shell", f"no command can run: {reason}, and `shell.sandbox` requires it")
    return Finding("warning", "shell", f"commands are not confined, and can read all that you can: {reason}")


async def _mcp(server: McpServer) -> Finding:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.run)
        await server.first_attempt_ended.wait()
        tasks.cancel_scope.cancel()
    if server.trouble:
        return Finding("failed", "MCP", f"{server.name}: {server.trouble}. Check `mcp_servers.{server.name}`.")
    return Finding("ok", "MCP", f"{server.name}, with {counted(len(server.tools), 'tool')}")
