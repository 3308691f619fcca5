"""The two programs under test, each in a folder of its own, with an environment that holds no keys."""

import asyncio
import compileall
import json
import os
import socket
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path

import aiohttp

from benchmarks.instant_model import FEW_WORDS, reply_of

HERE = Path(__file__).parent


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
    words: int = FEW_WORDS

    async def ask(self, session: str, text: str = "Hello, how are you today?") -> str:
        body = {"session_id": session, "messages": [{"role": "user", "content": text}]}
        async with self.http.post("/v1/chat/completions", json=body, raise_for_status=True) as response:
            return (await response.json())["choices"][0]["message"]["content"].strip()

    async def turn(self, session: str) -> None:
        _check(await self.ask(session), self.words)


@dataclass(frozen=True)
class Embedded:
    """A program like `in_process.py`, which takes a turn for each line that it is sent."""

    process: asyncio.subprocess.Process
    words: int

    async def turn(self, session: str) -> None:
        self.process.stdin.write(f"{session}\n".encode())
        _check((await self.process.stdout.readline()).decode().strip(), self.words)


def _check(answer: str, words: int) -> None:
    if answer != reply_of(words):
        raise RuntimeError(f"This is not the model's reply: {answer}")


@asynccontextmanager
async def embedded(command: Sequence[object], home: Path, words: int) -> AsyncIterator[Embedded]:
    pipe = asyncio.subprocess.PIPE
    process = await asyncio.create_subprocess_exec(
        *map(str, command), env=bare_environment(home), stdin=pipe, stdout=pipe
    )
    try:
        yield Embedded(process, words)
    finally:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()


@asynccontextmanager
async def instant_model(words: int = FEW_WORDS) -> AsyncIterator[tuple[Path, str]]:
    """A scratch folder, and the model's address."""
    for package in ("agentloop", "channels", "commands"):
        compileall.compile_dir(HERE.parent / package, quiet=1)
    (build := HERE.parent / "build").mkdir(exist_ok=True)
    # Beside the checkout, since the system's temporary folder may be in memory, where a commit costs nothing.
    with tempfile.TemporaryDirectory(dir=build) as name:
        folder, port = Path(name), free_port()
        async with running([sys.executable, HERE / "instant_model.py", port, words], port, folder):
            yield folder, f"http://127.0.0.1:{port}/v1"


@asynccontextmanager
async def running(command: Sequence[object], port: int, home: Path, words: int = FEW_WORDS) -> AsyncIterator[Server]:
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
            yield Server(process, http, words)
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

    def serving(self, words: int = FEW_WORDS):
        return running(self.command("serve"), self.port, self.home, words)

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


def agentloop(
    home: Path, model_url: str, model: str = "openai/gpt-4o-mini", python: Path = Path(sys.executable)
) -> Subject:
    port = free_port()
    config = {
        "data_dir": str(home / "data"),
        "model": {"name": model, "api_base": model_url, "api_key": "none"},
        "session_ttl_minutes": 15,
        "limits": {"messages_per_minute": 100_000},
        "channels": {"http": {"port": port}},
    }
    return _configured(Subject("agentloop", python.with_name("agentloop"), "chat", home, port), config)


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
