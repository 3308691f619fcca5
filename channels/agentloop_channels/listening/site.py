"""A web server's life."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web
from anyio.abc import SocketAttribute

from agentloop.errors import AgentLoopError
from agentloop_channels.listening.connections import Connections, raise_file_limit


@asynccontextmanager
async def listening(
    application: web.Application, host: str, port: int, channel: str, connections: Connections | None = None
) -> AsyncIterator[int]:
    """Yields the port, which the system chooses where 0 is given."""
    connections = connections or Connections(raise_file_limit())
    application.on_response_prepare.append(connections.close_if_scarce)
    # aiohttp logs a malformed request with its bytes, which may hold the key.
    silent = logging.Logger(f"agentloop.{channel}", logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, logger=silent, shutdown_timeout=2, handler_cancellation=True)
    await runner.setup()
    assert runner.server
    try:
        try:
            bound = await anyio.create_tcp_listener(local_host=host or None, local_port=port)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise AgentLoopError(f"Cannot listen on {host}:{port}: {cause}. Change `channels.{channel}`.") from None
        async with bound, anyio.create_task_group() as tasks:
            for listener in bound.listeners:
                tasks.start_soon(connections.accept, listener.extra(SocketAttribute.raw_socket), runner.server, tasks)
            yield bound.listeners[0].extra(SocketAttribute.local_port)
            tasks.cancel_scope.cancel()
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
