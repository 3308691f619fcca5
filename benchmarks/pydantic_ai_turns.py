"""`in_process.py` for pydantic-ai, whose history stays in memory. Run it in that library's environment."""

import asyncio
import sys

from pydantic_ai import Agent
from pydantic_ai.models.openai import OpenAIChatModel
from pydantic_ai.providers.openai import OpenAIProvider


async def main(_folder: str, model_url: str) -> None:
    model = OpenAIChatModel("gpt-4o-mini", provider=OpenAIProvider(base_url=model_url, api_key="none"))
    agent, histories = Agent(model, instructions="You are a helpful assistant."), {}
    for session in sys.stdin:
        async with agent.run_stream("Hello, how are you today?", message_history=histories.get(session)) as run:
            pieces = [piece async for piece in run.stream_text(delta=True)]
        histories[session] = run.all_messages()
        print("".join(pieces).strip(), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
