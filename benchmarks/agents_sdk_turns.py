"""`in_process.py` for the OpenAI Agents SDK with its SQLite session. Run it in that SDK's environment."""

import asyncio
import functools
import sys
from pathlib import Path

from agents import Agent, OpenAIChatCompletionsModel, Runner, SQLiteSession, set_tracing_disabled
from openai import AsyncOpenAI


async def main(folder: str, model_url: str) -> None:
    set_tracing_disabled(True)  # It would send each run to OpenAI.
    Path(folder).mkdir()
    model = OpenAIChatCompletionsModel("gpt-4o-mini", AsyncOpenAI(base_url=model_url, api_key="none"))
    agent = Agent(name="assistant", instructions="You are a helpful assistant.", model=model)
    session_of = functools.cache(lambda name: SQLiteSession(name, Path(folder) / "sessions.db"))
    for line in sys.stdin:
        run = Runner.run_streamed(agent, "Hello, how are you today?", session=session_of(line.strip()))
        async for _ in run.stream_events():
            pass
        print(run.final_output.strip(), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
