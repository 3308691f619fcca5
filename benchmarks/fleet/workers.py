"""Starts workers, talks to them, and does them harm."""

import asyncio
import re
import resource
import signal
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import psutil
import yaml

from benchmarks.fleet.link import SlowLink
from benchmarks.fleet.model import FaultyModel
from benchmarks.subjects import bare_environment, free_port
from tests.postgres import Postgres
from tests.stand_ins.telegram import TelegramServer

SOUND_BUILD = (sys.executable, "-m", "agentloop")


class Worker:
    def __init__(self, home: Path, settings: dict, http: aiohttp.ClientSession, build: Sequence[str]) -> None:
        self._port, self._http, self._build = free_port(), http, build
        self.unplanned_exits = 0
        self.config = home / f"{self._port}.yaml"
        channels = settings["channels"] | {"http": {"port": self._port}}
        self.key = f"worker-{self._port}"
        model = settings["model"] | {"api_key": self.key}
        self.config.write_text(yaml.safe_dump(settings | {"channels": channels, "model": model}))

    async def start(self) -> None:
        self.process = await asyncio.create_subprocess_exec(
            *(*self._build, "serve", "-c", str(self.config)),
            env=bare_environment(self.config.parent),
            stderr=asyncio.subprocess.DEVNULL,
        )
        async with asyncio.timeout(120):
            while self.process.returncode is None:
                with suppress(aiohttp.ClientError):
                    async with self._http.get(f"http://127.0.0.1:{self._port}/health") as response:
                        if response.ok:
                            return
                await asyncio.sleep(0.1)
        raise RuntimeError(f"A worker did not start. Try: agentloop serve -c {self.config}")

    async def ask(self, session: str, text: str, key: str | None = None, user: str | None = None) -> int:
        """Returns the status."""
        body = {"session_id": session, "messages": [{"role": "user", "content": text}]}
        body |= {"user": user} if user else {}
        headers = {"Idempotency-Key": key} if key else {}
        async with self._http.post(
            f"http://127.0.0.1:{self._port}/v1/chat/completions", json=body, headers=headers
        ) as got:
            await got.read()
            return got.status

    @property
    def megabytes(self) -> float:
        return psutil.Process(self.process.pid).memory_info().rss / 1e6

    @property
    def cpu_seconds(self) -> float:
        return sum(psutil.Process(self.process.pid).cpu_times()[:2])

    async def queued(self) -> int:
        """Messages and replies that wait, in the whole store."""
        async with self._http.get(f"http://127.0.0.1:{self._port}/metrics") as response:
            return int(sum(map(float, re.findall(r"(?m)^agentloop_queue_depth\S+ (\S+)", await response.text()))))

    async def kill(self) -> None:
        self.unplanned_exits += self.process.returncode is not None
        with suppress(ProcessLookupError):
            self.process.kill()
        await self.process.wait()

    @asynccontextmanager
    async def frozen(self) -> AsyncIterator[None]:
        self.process.send_signal(signal.SIGSTOP)
        yield
        self.process.send_signal(signal.SIGCONT)

    @asynccontextmanager
    async def out_of_disk(self) -> AsyncIterator[None]:
        process = psutil.Process(self.process.pid)
        process.rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        yield
        process.rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))


@dataclass(frozen=True)
class Fleet:
    workers: list[Worker]
    model: FaultyModel
    telegram: TelegramServer
    postgres: Postgres | None
    database_url: str | None
    """It leads past the link."""
    link: SlowLink | None


@asynccontextmanager
async def fleet(
    size: int,
    *,
    on_postgres: bool,
    failure_share: float = 0,
    build: Sequence[str] = SOUND_BUILD,
    reply_words: int = 0,
    delay: float | None = None,
    **settings: object,
) -> AsyncIterator[Fleet]:
    """With a `delay`, in seconds for a round trip, the workers reach the database through a proxy."""
    async with AsyncExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        postgres = stack.enter_context(Postgres(durable=True)) if on_postgres else None
        url = postgres and postgres.new_database()
        link = stack.enter_context(SlowLink(url, delay)) if url and delay is not None else None
        model = await stack.enter_async_context(FaultyModel(failure_share, reply_words))
        telegram = await stack.enter_async_context(TelegramServer())
        http = await stack.enter_async_context(aiohttp.ClientSession(connector=aiohttp.TCPConnector(limit=0)))
        shared = {
            "data_dir": str(home / "data"),
            "database_url": link.url if link else url,
            "model": {"name": "openai/gpt-4o-mini", "api_base": f"{model.url}/v1"},
            "limits": {"messages_per_minute": None},
            "web_fetch": {"allow": ["127.0.0.1"]},
            "channels": {"telegram": {"token": telegram.token, "api_base": telegram.url, "allow_from": ["*"]}},
        }
        workers = [Worker(home, shared | settings, http, build) for _ in range(size)]
        for worker in workers:
            stack.push_async_callback(worker.kill)
        await asyncio.gather(*(each.start() for each in workers))
        yield Fleet(workers, model, telegram, postgres, url, link)
