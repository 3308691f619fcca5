"""What one caller's load costs the others. Run as `python -m benchmarks.load [CASE ...]`.

Each case starts a server and a model of its own on loopback, and ends within a minute.
"""

import asyncio
import json
import resource
import statistics
import sys
import tempfile
from collections import Counter
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path

import aiohttp

from agentloop import Extension, Runtime
from agentloop.bus.admission import MAX_HISTORY_MESSAGES
from agentloop.testing import ModelServer, RawResponse
from agentloop_channels.http import HttpChannel, HttpSettings
from benchmarks import subjects
from benchmarks.measures import seconds
from benchmarks.subjects import Server, Subject

ROUNDS = 3
ROUND_SECONDS = 2


class Guard(Extension):
    async def on_message(self, ctx, text):
        return text.replace("secret", "[removed]")


@asynccontextmanager
async def instant_model(folder: Path) -> AsyncIterator[str]:
    port = subjects.free_port()
    async with subjects.running([sys.executable, Path(__file__).with_name("instant_model.py"), port], port, folder):
        yield f"http://127.0.0.1:{port}/v1"


def configured(folder: Path, model_url: str, **settings: object) -> Subject:
    subject = subjects.agentloop(folder / "home", model_url)
    file = subject.home / "config.json"
    file.write_text(json.dumps(json.loads(file.read_text()) | settings))
    return subject


def body(*texts: str, **fields: object) -> bytes:
    roles = ("user", "assistant")
    return json.dumps(
        {"messages": [{"role": roles[n % 2], "content": t} for n, t in enumerate(texts)], **fields}
    ).encode()


async def post(server: Server, data: bytes) -> int | str:
    """The status, or the name of what kept it from arriving."""
    try:
        async with asyncio.timeout(45), server.http.post("/v1/chat/completions", data=data) as response:
            await response.read()
            return response.status
    except (aiohttp.ClientError, TimeoutError) as error:
        return type(error).__name__


async def crowd(folder: Path) -> str:
    hard = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(hard, 4096), hard))
    async with instant_model(folder) as url:
        subject = configured(folder, url, log_level="warning")
        command = ["sh", "-c", 'ulimit -n 1024 && exec "$@"', "sh", *subject.command("serve")]
        async with subjects.running(command, subject.port, subject.home) as server:
            statuses = await asyncio.gather(*(post(server, body("Hello", session_id=n)) for n in range(1200)))
    lines = (subject.home / "server.log").read_text().splitlines()
    return f"1,200 callers and 1,024 files: {dict(Counter(statuses))}, and {len(lines)} lines of warnings"


async def slowdown(folder: Path, bodies: list[bytes], **settings: object) -> str:
    """Others' mean turn beside one loop for each body, against that with none. The two take turns."""
    statuses: Counter[int | str] = Counter()
    quiet: list[float] = []
    loaded: list[float] = []

    async def talk(times: list[float]) -> None:
        end = asyncio.get_running_loop().time() + ROUND_SECONDS
        while asyncio.get_running_loop().time() < end:
            times.append(await seconds(partial(server.turn, f"other-{(len(quiet) + len(loaded)) // 10}")))

    async def repeat(data: bytes, talking: asyncio.Task[None]) -> None:
        while not talking.done():
            statuses[await post(server, data)] += 1

    async with instant_model(folder) as url, configured(folder, url, **settings).serving() as server:
        await server.turn("warm-up")
        for _ in range(ROUNDS):
            await talk(quiet)
            talking = asyncio.create_task(talk(loaded))
            await asyncio.gather(talking, *(repeat(data, talking) for data in bodies))
    mean, median = (average(loaded) / average(quiet) for average in (statistics.mean, statistics.median))
    return f"others' turns take {mean:.1f} times as long (median {median:.1f}); the member got {dict(statuses)}"


async def refused(folder: Path) -> str:
    bodies = [body("Hello", session_id="member")] * 50
    return "Refused on 50 connections: " + await slowdown(folder, bodies, limits={"messages_per_minute": 20})


async def large(folder: Path) -> str:
    text = "Some words to fill it. " * 43_000
    bodies = [body(text, session_id=f"large-{n}", user="member") for n in range(10)]
    return "1 MB messages on 10 connections: " + await slowdown(folder, bodies)


async def longest_wait(server: Server, work: Awaitable[object]) -> str:
    status: Callable[[], Awaitable[object]] = partial(server.ask, "other", "/status")
    quiet = statistics.median([await seconds(status) for _ in range(20)])
    working, waits = asyncio.ensure_future(work), []
    while not working.done():
        waits.append(await seconds(status))
        await asyncio.sleep(0.01)
    return (
        f"got {working.result()}; /status waited {max(waits):.2f} s at most, {max(waits) / quiet:.0f} times its usual"
    )


async def serve_guarded(config: str) -> None:
    settings = json.loads(Path(config).read_text())
    async with Runtime(extensions=[Guard()], **settings) as agent:
        await agent.serve(HttpChannel(HttpSettings(**settings["channels"]["http"])))


def with_guard(subject: Subject):
    root, config = str(Path(__file__).parent.parent), str(subject.home / "config.json")
    program = f"import sys; sys.path.append({root!r}); from benchmarks import load"
    command = [sys.executable, "-c", f"{program}; load.asyncio.run(load.serve_guarded({config!r}))"]
    return subjects.running(command, subject.port, subject.home)


async def history(folder: Path, serving=Subject.serving) -> str:
    lines = []
    async with instant_model(folder) as url, serving(configured(folder, url)) as server:
        await server.turn("warm-up")
        for count in (100_001, MAX_HISTORY_MESSAGES + 1):
            data = body(*(f"This is short message {n}." for n in range(count)))
            waited = await longest_wait(server, post(server, data))
            lines.append(f"{count:,} messages{' and a guard' * (serving is with_guard)}: {waited}")
    return "\n".join(lines)


async def guarded(folder: Path) -> str:
    return await history(folder, with_guard)


async def burst(folder: Path) -> str:
    piece = json.dumps({"choices": [{"index": 0, "delta": {"content": "abc "}}]})
    reply = RawResponse([f"data: {piece}\n\n".encode() * 50_000 + b"data: [DONE]\n\n"])
    async with ModelServer("Hello", reply) as model, configured(folder, model.url).serving() as server:
        await server.ask("warm-up")
        return "A 200 kB burst: " + await longest_wait(server, post(server, body("Go", session_id="s", stream=True)))


CASES = {case.__name__: case for case in (crowd, refused, large, history, guarded, burst)}

if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        with tempfile.TemporaryDirectory() as temporary:
            print(asyncio.run(CASES[name](Path(temporary))), flush=True)
