"""Accepts no more connections than the process has files for. The rest wait in the system's queue.

asyncio's own server accepts until no file is left, even for the store or the model, and then logs each failure.
"""

import asyncio
import os
import resource
import socket
from contextlib import suppress

import anyio
from aiohttp import web
from anyio.abc import TaskGroup
from loguru import logger

_WANTED_FILES = 10_240  # The most that every macOS grants.
_LOOK_AGAIN_SECONDS = 0.02


def raise_file_limit() -> int:
    """Returns the limit on open files. A shell's usual one is far below what a process may ask for."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = _WANTED_FILES if hard == resource.RLIM_INFINITY else min(hard, _WANTED_FILES)
    if soft == resource.RLIM_INFINITY or soft >= wanted:
        return max(soft, wanted)
    resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))
    return wanted


class Connections:
    def __init__(self, files: int) -> None:
        self.most_waiting = files // 2
        """Of requests that wait for a turn. With the idle connections, they leave room to refuse others."""
        self._most_idle = files * 3 // 16
        self._most = files * 3 // 4
        self._server: web.Server | None = None
        self._starting = 0
        self._has_warned = False

    @property
    def are_scarce(self) -> bool:
        return self._count > self._most_idle

    @property
    def _count(self) -> int:
        return self._starting + (len(self._server.connections) if self._server else 0)

    async def close_if_scarce(self, request: web.Request, response: web.StreamResponse) -> None:
        if self.are_scarce:
            response.force_close()
            response.headers["Connection"] = "close"

    async def accept(self, listener: socket.socket, server: web.Server, tasks: TaskGroup) -> None:
        self._server = server
        while True:
            if self._count >= self._most:
                self._warn(f"{self._most:,} connections are open")
                await anyio.sleep(_LOOK_AGAIN_SECONDS)
                continue
            try:
                connection, _ = await asyncio.get_running_loop().sock_accept(listener)
            except OSError as error:
                if not isinstance(error, ConnectionError):
                    self._warn(os.strerror(error.errno or 0))
                await anyio.sleep(_LOOK_AGAIN_SECONDS)
                continue
            self._starting += 1
            tasks.start_soon(self._hand_over, connection, server)

    async def _hand_over(self, connection: socket.socket, server: web.Server) -> None:
        try:
            with suppress(OSError):  # The caller has hung up.
                await asyncio.get_running_loop().connect_accepted_socket(server, connection)
        finally:
            self._starting -= 1

    def _warn(self, cause: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            logger.warning("New callers have to wait: {}. A higher `ulimit -n` makes room for more", cause)
