import asyncio
import inspect
import json
import re
import socket
import sys
import typing
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import aiohttp
import anyio
import openai
import pytest
import yaml

from agentloop import Channel, InboundMessage, LLMResponse, Model, Section
from agentloop.admin.archive import open_archive
from agentloop.config import Config
from agentloop.plugins import channel_sections, read_config
from agentloop.sessions.records import message_to_json
from agentloop.store import open_store
from agentloop.testing import RawResponse
from tests.forked import can_fork, run_forked

ROOT = Path(__file__).parent.parent
AGENTLOOP = str(Path(sys.executable).with_name("agentloop"))
NO_LIMITS = {"messages_per_minute": None}
OWN_TOOLS_ONLY = {
    role: dict.fromkeys(("spawn", "schedule", "recall", "remember", "forget"), "deny") for role in ("owner", "member")
}


def is_provider_variable(name):
    endings = ("_API_KEY", "_API_BASE", "_BASE_URL", "_AUTH_TOKEN", "_ENDPOINT_URL", "_CREDENTIALS")
    prefixes = ("AGENTLOOP_", "OPENAI_", "ANTHROPIC_", "AZURE_", "AWS_", "VERTEX", "GEMINI_", "LITELLM_", "HF_TOKEN")
    return name.endswith(endings) or name.startswith(prefixes)


def shared_data(name):
    path = ROOT.parent / "shared" / "data" / name
    if not path.exists():
        pytest.skip(f"the public data set {name} is not beside the checkout")
    return path


def configuration_keys():
    """Each in full, such as `channels.http.port`."""

    def within(path, kind, above=()):
        if isinstance(kind, type) and issubclass(kind, Section) and kind not in above:
            for name, field in kind.model_fields.items():
                yield path + name
                yield from within(f"{path}{name}.", field.annotation, (*above, kind))
        for inner in typing.get_args(kind):
            yield from within(path, inner, above)

    channels = {f"channels.{name}.": settings() for name, settings in channel_sections().items()}
    return {key for path, section in {"": Config, **channels}.items() for key in within(path, section)}


async def until(condition, seconds=20):
    with anyio.fail_after(seconds):
        while True:
            result = condition()
            if result := await result if inspect.isawaitable(result) else result:
                return result
            await anyio.sleep(0.005)


def said(text, sender="ann", chat="room", **options):
    return InboundMessage("test", sender, chat, text, **options)


def echo(request):
    return f"re: {request.messages[-1].content.rpartition('] ')[2]}"


async def transcript(agent, key):
    return [(message.role, message.content) for message in (await agent.sessions.read(key)).messages]


def results(request):
    return [message.content for message in request.messages if message.role == "tool"]


async def use(agent, model, *calls, role="owner", session="default"):
    """The results of calls that the model makes in one step."""
    model.steps.extend([list(calls), "Done."])
    await agent.ask("Go", role=role, session=session)
    return results(model.requests[-1])[-len(calls) :]


def events(*deltas, finish="stop", **response):
    """A streamed reply made of these deltas."""
    choices = [*({"delta": delta} for delta in deltas), *([{"delta": {}, "finish_reason": finish}] if finish else [])]
    lines = [
        json.dumps({"id": "c", "created": 0, "model": "m", "choices": [{"index": 0, **choice}]}) for choice in choices
    ] + ["[DONE]"] * bool(finish)
    return RawResponse([f"data: {line}\n\n".encode() for line in lines], **response)


def refusal(status, body, **headers):
    headers = {name.replace("_", "-"): value for name, value in headers.items()}
    return RawResponse([json.dumps(body).encode()], status, "application/json", headers)


def create_store(folder, database_url=None):
    async def migrate():
        async with open_store(folder, database_url):
            pass

    with ThreadPoolExecutor(1) as beside_any_loop:
        beside_any_loop.submit(asyncio.run, migrate()).result()


def bytes_under(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Dictation(Model):
    """Streams what is put in `pieces`, and ends its reply at a None."""

    def __init__(self):
        self.pieces = asyncio.Queue()
        self.waiting = False

    async def write(self, text):
        self.pieces.put_nowait(text)
        await until(lambda: self.pieces.empty() and self.waiting)

    async def complete(self, request, on_text):
        written = ""
        while True:
            self.waiting = True
            piece = await self.pieces.get()
            self.waiting = False
            if piece is None:
                return LLMResponse(written)
            written += piece
            on_text(piece)


async def later(agent, clock, seconds):
    """Let time pass while turns are running."""
    clock.advance(seconds)
    await agent.settle(turns=False)


async def handled(agent, platform):
    await until(lambda: platform.all_confirmed)
    await agent.settle()


class Recorder(Channel):
    def __init__(self, name="test"):
        self.name = name
        self.sent = []
        self.shown = []
        self.running = asyncio.Event()

    @property
    def texts(self):
        return [message.content for message in self.sent]

    async def run(self, bus):
        self.running.set()
        await anyio.sleep_forever()

    async def send(self, message):
        self.sent.append(message)

    def show(self, about, event):
        self.shown.append(event)


@asynccontextmanager
async def serving(agent, channel):
    task = asyncio.create_task(agent.serve(channel))
    await until(lambda: agent.is_serving or task.done())
    try:
        yield channel
    finally:
        agent.shutdown(0)
        await task


class Api:
    """A client of the HTTP channel."""

    def __init__(self, port, stack, key="none"):
        self.url = f"http://127.0.0.1:{port}"
        self.client = openai.AsyncOpenAI(base_url=f"{self.url}/v1", api_key=key, max_retries=0)
        self.http = aiohttp.ClientSession(self.url, connector=aiohttp.TCPConnector(force_close=True))
        stack.push_async_callback(self.client.close)
        stack.push_async_callback(self.http.close)

    async def healthy(self):
        with suppress(aiohttp.ClientError):
            async with self.http.get("/health") as response:
                return response.status == 200
        return False

    def create(self, text, session="s", key=None, **options):
        return self.client.chat.completions.create(
            model="agentloop",
            messages=[{"role": "user", "content": text}] if isinstance(text, str) else text,
            extra_body={"session_id": session} if session else None,
            extra_headers={"Idempotency-Key": key} if key else None,
            **options,
        )

    async def ask(self, *arguments, **options):
        return (await self.create(*arguments, **options)).choices[0].message.content

    async def streamed(self, *arguments, **options):
        chunks = await self.create(*arguments, stream=True, **options)
        return "".join([chunk.choices[0].delta.content or "" async for chunk in chunks if chunk.choices])


@dataclass
class Result:
    code: int
    out: str
    err: str


class Cli:
    """The installed command, in real processes."""

    def __init__(self, folder, stack, database_url=None):
        self.database_url = database_url
        self.config = folder / "config.yaml"
        self.data = folder / "data"
        self.port = free_port()
        self._stack = stack

    def configure(self, server, http=None, **settings):
        base = {"data_dir": str(self.data), "channels": {"http": {"port": self.port, **(http or {})}}}
        base |= {"database_url": self.database_url} if self.database_url else {}
        self.config.write_text(yaml.safe_dump(base | ({"model": server.settings} if server else {}) | settings))

    async def spawn(self, *command, **options):
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), asyncio.subprocess.PIPE)
        process = await asyncio.create_subprocess_exec(*command, **pipes, **options)

        async def end():
            with suppress(ProcessLookupError):
                process.kill()
            await process.wait()

        self._stack.push_async_callback(end)
        return process

    def start(self, *words, **options):
        return self.spawn(AGENTLOOP, *map(str, words), "-c", str(self.config), **options)

    async def __call__(self, *words, stdin=b"", code=0):
        if can_fork() and not stdin:
            exit_code, out, err = await run_forked([AGENTLOOP, *map(str, words), "-c", str(self.config)])
        else:
            process = await self.start(*words)
            out, err = await process.communicate(stdin)
            exit_code = process.returncode
        result = Result(exit_code, out.decode(), err.decode())
        assert result.code == code, result
        assert not re.search("Traceback|Warning:", result.err), result.err
        return result

    async def serve(self, **options):
        process = await self.start("serve", **options)
        api = Api(self.port, self._stack)
        await until(api.healthy)
        return process, api

    def beside(self, name):
        """Another worker on the same database, with a folder and a port of its own."""
        (folder := self.config.parent / name).mkdir()
        return Cli(folder, self._stack, self.database_url)

    async def stored(self, key):
        """What `export` gives, without the cost of a process."""
        async with open_archive(read_config(self.config)) as archive:
            return [message_to_json(each) for each in (await archive.read(key)).messages]

    async def export(self, key):
        return [json.loads(line) for line in (await self("sessions", "export", key)).out.splitlines()]
