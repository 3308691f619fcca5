"""Claude and OpenAI's Responses API beside the OpenAI-compatible client, in one run against loopback stand-ins.

Run `python -m benchmarks.providers`. It exits with 1 if a ratio is over its limit.
"""

import argparse
import asyncio
import json
import statistics
import sys
import tempfile
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager
from functools import partial
from pathlib import Path

from aiohttp import web

from benchmarks import subjects
from benchmarks.measures import medians, resident_megabytes
from tests.stand_ins import anthropic_api, openai_api

# The first is the baseline.
MODELS = {"compatible": "openai/gpt-4o-mini", "Claude": "anthropic/claude-sonnet-4-5", "Responses": "openai/gpt-5.6"}
LIMITS = {"time per turn (ms)": 2, "chat -m (s)": 2, "memory (MB)": 1.6}
TURNS_A_SESSION = 20


def streams(words: list[str]) -> dict[str, bytes]:
    """The same reply for each route, one word an event. Claude and Responses also reason first."""
    text, sealed = "".join(words), "x" * 1500
    head = {"id": "chatcmpl-1", "object": "chat.completion.chunk", "created": 0, "model": "gpt-4o-mini"}
    chunks = [{"choices": [{"index": 0, "delta": {"content": word}, "finish_reason": None}]} for word in words]
    chunks.append({"choices": [{"index": 0, "delta": {}, "finish_reason": "stop"}]})
    chunks.append({"choices": [], "usage": {"prompt_tokens": 1000, "completion_tokens": len(words)}})
    thinking = {"type": "thinking", "thinking": "".join(words[:50]), "signature": sealed}
    output = [
        {"type": "reasoning", "id": "rs_1", "summary": [], "encrypted_content": sealed},
        {"type": "message", "id": "msg_1", "role": "assistant", "content": [{"type": "output_text", "text": text}]},
    ]
    bodies = {
        "chat/completions": "".join(f"data: {json.dumps(head | chunk)}\n\n" for chunk in chunks) + "data: [DONE]\n\n",
        "messages": anthropic_api.stream(anthropic_api.message("claude", [thinking, {"type": "text", "text": text}])),
        "responses": openai_api.stream({"status": "completed", "output": output, "usage": openai_api.USAGE}),
    }
    return {route: body.encode() for route, body in bodies.items()}


@asynccontextmanager
async def stand_in(route: str, body: bytes) -> AsyncIterator[str]:
    """It has one route only, so a client that took another API would fail."""

    async def answer(request: web.Request) -> web.Response:
        await request.read()
        return web.Response(body=body, content_type="text/event-stream")

    application, port = web.Application(client_max_size=100_000_000), subjects.free_port()
    application.router.add_post(f"/v1/{route}", answer)
    runner = web.AppRunner(application, access_log=None)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", port).start()
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        await runner.cleanup()


async def measure(folder: Path, length: int, sessions: int, starts: int) -> list[list[float]]:
    """A row for each of LIMITS, with a figure for each of MODELS."""
    words = [f"word{number} " for number in range(length)]

    async def checked(work, *arguments: str) -> None:
        if (answer := (await work(*arguments)).strip()) != "".join(words).strip():
            raise RuntimeError(f"This is not the model's reply: {answer}")

    async with AsyncExitStack() as stack:
        programs = []
        for (label, name), route in zip(MODELS.items(), streams(words).items(), strict=True):
            programs.append(subjects.agentloop(folder / label, await stack.enter_async_context(stand_in(*route)), name))
        one_message = [partial(checked, each.run, "chat", "-m", "Hello") for each in programs]
        await medians(one_message, 1)
        start_times = await medians(one_message, starts)
        servers = [await stack.enter_async_context(each.serving()) for each in programs]
        by_session = [
            await medians([partial(checked, each.ask, f"chat-{session}") for each in servers], TURNS_A_SESSION)
            for session in range(1 + sessions)
        ]
        turn_times = [1000 * statistics.median(column) for column in zip(*by_session[1:], strict=True)]
        return [turn_times, start_times, [*map(resident_megabytes, servers)]]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--words", type=int, default=300, help="the length of each reply")
    parser.add_argument("--sessions", type=int, default=5, help=f"of {TURNS_A_SESSION} turns, after one to warm up")
    parser.add_argument("--starts", type=int, default=7, help="runs of `chat -m`, after one to warm up")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        rows = asyncio.run(measure(Path(folder), options.words, options.sessions, options.starts))
    print(f"| Measure | {' | '.join(MODELS)} | Highest ratio allowed |\n|---|---|---|---|---|")
    missed = False
    for (title, limit), (baseline, *others) in zip(LIMITS.items(), rows, strict=True):
        cells = " | ".join(f"{figure:.2f} ({figure / baseline:.2f} times)" for figure in others)
        print(f"| {title} | {baseline:.2f} | {cells} | {limit} |")
        missed |= max(others) > limit * baseline
    return int(missed)


if __name__ == "__main__":
    sys.exit(main())
