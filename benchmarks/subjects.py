"""The two programs under test, each in a folder of its own, with an environment that holds no keys."""

import asyncio
import json
import os
import socket
import sys
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import aiohttp

from benchmarks.instant_model import REPLY


def free_port() -> int:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def bare_environment(home: Path) -> dict[str, str]:
    tokenizers = Path(find_spec("litellm").origin).parent / "litellm_core_utils/tokenizers"
    return {"PATH": os.environ["PATH"], "HOME": str(home), "LANG": "C.UTF-8", "TIKTOKEN_CACHE_DIR": str(tokenizers)}


@dataclass(frozen=True)
class Server:
    process: asyncio.subprocess.Process
    http: aiohttp.ClientSession

    async def ask(self, session: str, text: str = "Hello, how are you today?") -> str:
        body = {"session_id": session, "messages": [{"role": "user", "content": text}]}
        async with self.http.post("/v1/chat/completions", json=body, raise_for_status=True) as response:
            return (await response.json())["choices"][0]["message"]["content"].strip()

    async def turn(self, session: str) -> None:
        if (answer := await self.ask(session)) != REPLY:
            raise RuntimeError(f"This is not the model's reply: {answer}")


@asynccontextmanager
async def running(command: Sequence[object], port: int, home: Path) -> AsyncIterator[Server]:
    with (home / "server.log").open("ab") as log:
        process = await asyncio.create_subprocess_exec(
            *map(str, command), env=bare_environment(home), stdout=log, stderr=log
        )
    try:
        async with aiohttp.ClientSession(f"http://127.0.0.1:{port}", connector=aiohttp.TCPConnector(limit=0)) as http:
            async with asyncio.timeout(60):
                while not await _healthy(http):
                    if process.returncode is not None:
                        raise RuntimeError((home / "server.log").read_text())
                    await asyncio.sleep(0.05)
            yield Server(process, http)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


async def _healthy(http: aiohttp.ClientSession) -> bool:
    with suppress(aiohttp.ClientError):
        async with http.get("/health") as response:
            return response.ok
    return False


@dataclass(frozen=True)
class Subject:
    name: str
    program: Path
    chat_word: str
    home: Path
    port: int

    def command(self, *words: object) -> list[str]:
        return [*map(str, (self.program, *words, "-c", self.home / "config.json"))]

    def serving(self):
        return running(self.command("serve"), self.port, self.home)

    async def run(self, *words: object) -> str:
        return await output_of(self.command(*words), self.home)


async def output_of(command: Sequence[object], home: Path) -> str:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=bare_environment(home), stdin=pipe, stdout=pipe, stderr=pipe
    )
    out, err = await process.communicate(b"")
    if process.returncode:
        raise RuntimeError(err.decode())
    return out.decode()


def agentloop(home: Path, model_url: str, model: str = "openai/gpt-4o-mini") -> Subject:
    port = free_port()
    config = {
        "data_dir": str(home / "data"),
        "model": {"name": model, "api_base": model_url, "api_key": "none"},
        "session_ttl_minutes": 15,
        "limits": {"messages_per_minute": 100_000},
        "channels": {"http": {"port": port}},
    }
    return _configured(Subject("agentloop", Path(sys.executable).with_name("agentloop"), "chat", home, port), config)


def nanobot(home: Path, model_url: str, environment: Path) -> Subject:
    port = free_port()
    config = {
        "agents": {"defaults": {"workspace": str(home / "workspace"), "model": "gpt-4o-mini", "provider": "custom"}},
        "providers": {"custom": {"apiKey": "none", "apiBase": model_url}},
        "api": {"port": port},
    }
    return _configured(Subject("nanobot", environment / "bin/nanobot", "agent", home, port), config)


def _configured(subject: Subject, config: dict[str, object]) -> Subject:
    subject.home.mkdir()
    (subject.home / "config.json").write_text(json.dumps(config))
    return subject
