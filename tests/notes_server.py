"""A real MCP server. Run as a program: over standard streams, or over HTTP with a PORT."""

import asyncio
import os
import sys

from mcp.server.mcpserver import MCPServer

server = MCPServer("notes", log_level="ERROR")


@server.tool()
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="read.env")
def read_env(name: str) -> str:
    return os.environ.get(name, "unset")


@server.tool()
async def hang() -> None:
    await asyncio.sleep(600)


@server.tool()
def die() -> None:
    os._exit(1)


if sys.argv[1:]:
    server.run("streamable-http", host="127.0.0.1", port=int(sys.argv[1]))
else:
    server.run()
