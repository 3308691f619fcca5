"""Each function takes one measurement."""

import asyncio
import itertools
import json
import statistics
import time
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import psutil

from agentloop import Runtime
from agentloop.testing import Hold, ModelServer, ScriptedModel
from benchmarks import subjects
from benchmarks.subjects import Embedded, Server, Subject


async def seconds(work: Callable[[], Awaitable[object]]) -> float:
    start = time.perf_counter()
    await work()
    return time.perf_counter() - start


async def medians(works: Sequence[Callable[[], Awaitable[object]]], rounds: int) -> list[float]:
    """The works take turns, so that a slow spell of the machine falls on them all."""
    times = [[await seconds(work) for work in works] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


async def turns_in_step(talkers: Sequence[Server | Embedded], turns: int = 200) -> list[tuple[float, float]]:
    """The median time and the mean CPU time of each one's turn, 20 to a session. They take turns."""

    async def next_turn(talker: Server | Embedded, numbers: Iterator[int]) -> None:
        await talker.turn(f"alone-{next(numbers) // 20}")

    works = [partial(next_turn, each, itertools.count()) for each in talkers]
    await medians(works, rounds=20)
    await asyncio.gather(*map(until_quiet, talkers))
    before = [cpu_seconds(each) for each in talkers]
    times = await medians(works, rounds=turns)
    return [(took, (cpu_seconds(each) - was) / turns) for took, each, was in zip(times, talkers, before, strict=True)]


def cpu_seconds(talker: Server | Embedded) -> float:
    return sum(psutil.Process(talker.process.pid).cpu_times()[:2])


async def until_quiet(talker: Server | Embedded) -> None:
    """What its turns have left to the background is not to slow the next measurement."""
    before = 0.0
    async with asyncio.timeout(120):
        while (now := cpu_seconds(talker)) - before > 0.05:
            before = now
            await asyncio.sleep(1)


async def time_per_turn(server: Server) -> float:
    for _ in range(5):
        await server.turn("warm-up")
    return statistics.median([await seconds(partial(server.turn, f"alone-{turn // 20}")) for turn in range(100)])


async def turns_a_second(server: Server, sessions: int = 100, turns: int = 3, name: str = "crowd") -> float:
    async def talk(session: int) -> None:
        for _ in range(turns):
            await server.turn(f"{name}-{session}")

    return sessions * turns / await seconds(lambda: asyncio.gather(*map(talk, range(sessions))))


def resident_megabytes(server: Server) -> float:
    process = psutil.Process(server.process.pid)
    return sum(each.memory_info().rss for each in (process, *process.children(recursive=True))) / 1e6


async def one_message(subject: Subject) -> None:
    if "word32" not in (output := await subject.run(subject.chat_word, "-m", "Hello")):
        raise RuntimeError(f"This is not the model's reply: {output}")


async def tick_times(folder: Path, sizes: Sequence[int]) -> list[float]:
    """Every session has had a real turn, so it has something to compact, and none is due yet."""
    model, times, made = ScriptedModel(default="Hello to you"), [], 0
    async with Runtime(model, data_dir=folder, session_ttl_minutes=600) as agent:
        for size in sizes:
            for first in range(made, size, 500):
                await asyncio.gather(*(agent.ask("Hello", session=str(n)) for n in range(first, first + 500)))
                model.requests.clear()
            made = size
            await agent.settle()  # Indexing lags behind such a flood, and is work that is due.
            times += await medians([agent.tick], rounds=500)
    return times


async def long_and_new_turn(subject: Subject, messages: int) -> list[float]:
    """The same turn, on a compacted long transcript and on a new session. Both windows grow alike."""
    file = subject.home / "long.jsonl"
    records = ({"role": ("user", "assistant")[n % 2], "content": f"This is message {n}."} for n in range(messages))
    file.write_text("\n".join(map(json.dumps, records)))
    await subject.run("sessions", "import", "http:long", file)
    await subject.run("sessions", "compact", "http:long")
    await subject.run("memory", "search", "message", "--session", "http:long")  # This indexes it.
    async with subject.serving() as server:
        for _ in range(20):
            await server.turn("warm-up")
        return await medians([partial(server.turn, "long"), partial(server.turn, "new")], rounds=40)


async def resume_after_kill(home: Path, turns: int) -> float:
    """From starting the process until the model has been asked again for every turn that was killed."""

    async def all_asked(count: int) -> None:
        async with asyncio.timeout(30):
            while len(model.bodies) < count:
                await asyncio.sleep(0.005)

    async with ModelServer(default=Hold()) as model:
        subject = subjects.agentloop(home, model.url)
        async with subject.serving() as server:
            requests = asyncio.gather(*(server.ask(str(n)) for n in range(turns)), return_exceptions=True)
            await all_asked(turns)
            server.process.kill()
            await requests
        start = time.perf_counter()
        async with subject.serving():
            await all_asked(2 * turns)
            return time.perf_counter() - start


async def stop_time(home: Path) -> float:
    """From sending /stop until the hung request has its answer."""
    async with ModelServer(held := Hold()) as model, subjects.agentloop(home, model.url).serving() as server:
        request = asyncio.create_task(server.ask("s"))
        await held.reached.wait()
        return await seconds(lambda: asyncio.gather(server.ask("s", "/stop"), request))
