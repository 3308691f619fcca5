"""A web server's life."""

import logging
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
from aiohttp import web

from agentloop.errors import AgentLoopError


@asynccontextmanager
async def listening(application: web.Application, host: str, port: int, channel: str) -> AsyncIterator[int]:
    """Yields the port, which the system chooses where 0 is given."""
    # aiohttp logs a malformed request with its bytes, which may hold the key.
    silent = logging.Logger(f"agentloop.{channel}", logging.CRITICAL)
    runner = web.AppRunner(application, access_log=None, logger=silent, shutdown_timeout=2, handler_cancellation=True)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno and error.errno > 0 else error.strerror
            raise AgentLoopError(f"Cannot listen on {host}:{port}: {cause}. Change `channels.{channel}`.") from None
        yield runner.addresses[0][1]
    finally:
        with anyio.CancelScope(shield=True):
            await runner.cleanup()
