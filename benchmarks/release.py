"""This checkout beside another, in one run. Exits with 1 if it is more than 10% slower or larger."""

import argparse
import asyncio
import os
import statistics
import sys
from collections.abc import Sequence
from contextlib import AsyncExitStack
from functools import partial
from pathlib import Path

from benchmarks import measures, subjects
from benchmarks.compare import Figure
from benchmarks.instant_model import REAL_WORDS
from benchmarks.subjects import Embedded, Server, Subject

_MOST = 1.1


async def turn_figures(way: str, both: Sequence[Server | Embedded]) -> list[Figure]:
    times, cpu = zip(*await measures.turns_in_step(both), strict=True)
    return [
        Figure(f"Time per turn, {way}", "ms", *(each * 1000 for each in times), most=_MOST),
        Figure(f"CPU time per turn, {way}", "ms", *(each * 1000 for each in cpu), most=_MOST),
    ]


async def over_http(both: Sequence[Subject]) -> list[Figure]:
    async with AsyncExitStack() as stack:
        servers = [await stack.enter_async_context(each.serving(REAL_WORDS)) for each in both]
        figures = await turn_figures("HTTP", servers)
        rates: list[list[float]] = [[], []]
        for round_ in range(3):
            for server, own in zip(servers, rates, strict=True):
                own.append(await measures.turns_a_second(server, name=f"crowd{round_}"))
                await measures.until_quiet(server)
        return [
            *figures,
            Figure("Turns a second, 100 sessions of 3 turns", "/s", *map(statistics.median, rates), least=1 / _MOST),
            Figure("Memory after that load", "MB", *map(measures.resident_megabytes, servers), most=_MOST),
        ]


async def in_process(pythons: Sequence[Path], folder: Path, model_url: str) -> list[Figure]:
    async with AsyncExitStack() as stack:
        commands = [
            [python, subjects.HERE / "in_process.py", folder / f"embedded-{number}", model_url]
            for number, python in enumerate(pythons)
        ]
        both = [await stack.enter_async_context(subjects.embedded(each, folder, REAL_WORDS)) for each in commands]
        return await turn_figures("`stream` in process", both)


async def one_message(both: Sequence[Subject]) -> list[Figure]:
    async def run(subject: Subject, cpu: list[float]) -> None:
        before = sum(os.times()[2:4])
        await measures.one_message(subject)
        cpu.append(sum(os.times()[2:4]) - before)

    cpu: list[list[float]] = [[], []]
    times = await measures.medians([partial(run, *each) for each in zip(both, cpu, strict=True)], rounds=7)
    return [
        Figure("`chat -m`, whole process", "s", *times, most=_MOST),
        Figure("`chat -m`, CPU time", "s", *map(statistics.median, cpu), most=_MOST),
    ]


async def main(other: Path) -> int:
    pythons = [Path(sys.executable), other]
    async with subjects.instant_model(REAL_WORDS) as (folder, url):

        def both(name: str) -> list[Subject]:
            return [subjects.agentloop(folder / f"{name}-{n}", url, python=each) for n, each in enumerate(pythons)]

        figures = [
            *await over_http(both("served")),
            *await in_process(pythons, folder, url),
            *await one_message(both("once")),
        ]
    print("| Measure | This checkout | The other | Ratio | Required |\n|---|---|---|---|---|", *figures, sep="\n")
    return int(not all(figure.holds for figure in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", type=Path, help="the other checkout's interpreter, such as ../old/.venv/bin/python")
    sys.exit(asyncio.run(main(parser.parse_args().python.absolute())))
