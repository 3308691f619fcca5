"""`stream` in process, beside two agent libraries. Exits with 1 if a required figure is missed."""

import argparse
import asyncio
import sys
from contextlib import AsyncExitStack
from pathlib import Path

from benchmarks import measures, subjects
from benchmarks.compare import Figure
from benchmarks.instant_model import FEW_WORDS, REAL_WORDS


async def against_libraries(agents_sdk: Path, pydantic_ai: Path, words: int) -> list[Figure]:
    programs = {
        "in_process": sys.executable,
        "agents_sdk_turns": agents_sdk / "bin/python",
        "pydantic_ai_turns": pydantic_ai / "bin/python",
    }
    async with subjects.instant_model(words) as (folder, url), AsyncExitStack() as stack:
        commands = [[python, subjects.HERE / f"{name}.py", folder / name, url] for name, python in programs.items()]
        talkers = [await stack.enter_async_context(subjects.embedded(each, folder, words)) for each in commands]
        ours, sdk, pydantic = (took * 1000 for took, _ in await measures.turns_in_step(talkers, turns=100))
    return [
        Figure(f"A reply of {words} words, against the OpenAI Agents SDK", "ms", ours, sdk, most=1 / 3),
        Figure(f"A reply of {words} words, against pydantic-ai", "ms", ours, pydantic),
    ]


async def main(agents_sdk: Path, pydantic_ai: Path) -> int:
    figures = []
    for words in (FEW_WORDS, REAL_WORDS):
        figures += await against_libraries(agents_sdk, pydantic_ai, words)
    print("| Measure | agentloop | Baseline | Ratio | Required |\n|---|---|---|---|---|", *figures, sep="\n")
    return int(not all(figure.holds for figure in figures))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("agents_sdk", type=Path, help="a virtual environment that holds openai-agents")
    parser.add_argument("pydantic_ai", type=Path, help="a virtual environment that holds pydantic-ai-slim[openai]")
    given = parser.parse_args()
    sys.exit(asyncio.run(main(given.agents_sdk.absolute(), given.pydantic_ai.absolute())))
