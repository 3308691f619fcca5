"""What the stand-ins share: the listener, the record of calls and injected failures."""

import asyncio
import time
from collections.abc import Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass

from aiohttp import web


@dataclass
class Call:
    method: str
    params: dict
    at: float


@dataclass
class Upload:
    name: str
    data: bytes


@dataclass
class Failure:
    method: str
    status: int | None
    reason: str | None
    retry_after: int | None
    times: int | None
    when: Callable


class Loopback:
    def __init__(self):
        self.calls = []
        self.violations = []
        self._failures = []
        self._port = 0

    async def __aenter__(self):
        await self._listen()
        return self

    async def __aexit__(self, *exception):
        await self._stop()

    @asynccontextmanager
    async def down(self):
        await self._stop()
        try:
            yield
        finally:
            await self._listen()

    @property
    def _origin(self):
        return f"http://127.0.0.1:{self._port}"

    def _routes(self):
        raise NotImplementedError

    async def _listen(self):
        application = web.Application(client_max_size=100_000_000)
        application.add_routes(self._routes())
        self._runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.05)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", self._port).start()
        self._port = self._runner.addresses[0][1]

    async def _stop(self):
        # A graceful shutdown alone would let a waiting request be answered after the outage began.
        for connection in self._runner.server.connections:
            if connection.transport:
                connection.transport.abort()
        await self._runner.cleanup()

    def _record(self, method, params):
        self.calls.append(Call(method, params, time.monotonic()))

    def _take_failure(self, method, params):
        for failure in self._failures:
            if failure.method == method and failure.times != 0 and failure.when(params):
                if failure.times is not None:
                    failure.times -= 1
                return failure
        return None


async def read_params(http):
    if http.content_type == "application/json":
        return {**http.query, **(await http.json() if await http.read() else {})}
    params = dict(http.query)
    for name, value in (await http.post()).items():
        if isinstance(value, web.FileField):
            with value.file:
                params[name] = Upload(value.filename, value.file.read())
        else:
            params[name] = value if isinstance(value, str) else value.decode()
    return params


def hang_up(http):
    if http.transport:
        http.transport.abort()
    return web.Response()


def retry_header(seconds):
    return {} if seconds is None else {"Retry-After": str(seconds)}


async def hold(delay):
    await (delay.wait() if isinstance(delay, asyncio.Event) else asyncio.sleep(delay))
