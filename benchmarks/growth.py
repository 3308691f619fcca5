"""How a turn's time grows with its live window and with a person's facts. Exits with 1 if a limit is missed."""

import asyncio
import itertools
import sys
from pathlib import Path

from agentloop import Runtime
from benchmarks import measures, subjects
from benchmarks.compare import Figure

_ROUNDS, _FACTS = 20, 4400
_TEXT = "Hello, how are you today?"
_numbers = itertools.count()


def runtime(folder: Path, model_url: str, **settings: object) -> Runtime:
    model = {"name": "openai/gpt-4o-mini", "api_base": model_url, "api_key": "none", "context_window": 1_000_000}
    return Runtime(model, data_dir=folder, limits={"messages_per_minute": 100_000}, **settings)


async def first_turn(agent: Runtime, person: str) -> None:
    await agent.ask(_TEXT, session=f"new-{next(_numbers)}", person=person)


async def long_windows(agent: Runtime) -> list[Figure]:
    async def next_turn() -> None:
        await agent.ask(_TEXT, session="long")

    figures, taken = [], 0
    for turn, most in ((200, 1.6), (1400, float("inf"))):
        for _ in range(taken, turn - _ROUNDS // 2):
            await next_turn()
        await agent.settle()
        times = await measures.medians([next_turn, lambda: first_turn(agent, "new")], _ROUNDS)
        taken = turn + _ROUNDS // 2
        if (await agent.sessions.read("long")).session.cleared_to:
            raise RuntimeError("The session was compacted, so its window is not as long as it should be.")
        name = f"The {turn:,}th turn of a live window, against the first"
        figures.append(Figure(name, "ms", *(each * 1000 for each in times), most=most))
    return figures


async def many_facts(agent: Runtime) -> Figure:
    for number in range(_FACTS):
        await agent.ask(f"/remember Shelf {number} holds the parts of order {number}.", session="notes", person="ann")
    if (known := len(await agent.memory.facts(session="notes"))) != _FACTS:
        raise RuntimeError(f"Only {known} facts were kept.")
    await agent.settle()
    times = await measures.medians([lambda: first_turn(agent, "ann"), lambda: first_turn(agent, "new")], _ROUNDS)
    return Figure(f"A turn of a person with {_FACTS:,} facts, against none", "ms", *(each * 1000 for each in times))


async def main() -> int:
    async with subjects.instant_model() as (folder, url):
        async with runtime(folder / "windows", url) as agent:
            figures = await long_windows(agent)
        async with runtime(folder / "facts", url, helper_model="off") as agent:
            figures.append(await many_facts(agent))
    print("| Measure | Grown | New | Ratio | Required |\n|---|---|---|---|---|", *figures, sep="\n")
    return int(not all(figure.holds for figure in figures))


if __name__ == "__main__":
    sys.exit(asyncio.run(main()))
