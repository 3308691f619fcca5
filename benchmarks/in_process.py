"""Turns through `Runtime.stream`, for whichever checkout's interpreter runs it. Run as a program: FOLDER MODEL_URL.

Each line of input names a session, and is answered with the reply to one more turn there.
"""

import asyncio
import sys

from agentloop import Reply, Runtime


async def main(folder: str, model_url: str) -> None:
    model = {"name": "openai/gpt-4o-mini", "api_base": model_url, "api_key": "none"}
    limits = {"messages_per_minute": 100_000}
    lines = asyncio.StreamReader()
    await asyncio.get_running_loop().connect_read_pipe(lambda: asyncio.StreamReaderProtocol(lines), sys.stdin)
    async with Runtime(model, data_dir=folder, session_ttl_minutes=15, limits=limits) as agent:
        async for line in lines:
            async for event in agent.stream("Hello, how are you today?", session=line.decode().strip()):
                if isinstance(event, Reply):
                    print(event.text.strip(), flush=True)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
