"""What tracing adds to a turn with one tool call, against a model that answers at once.

The runtimes take turns within one run, so the machine's load falls on all alike.
"""

import asyncio
import statistics
import time
from contextlib import AsyncExitStack

from opentelemetry import trace
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor
from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

from agentloop import ModelRequest, Runtime, ToolCall
from agentloop.testing import ScriptedModel, call

ROUNDS = 400
TURNS_A_SESSION = 10


async def look_up() -> str:
    """Look it up."""
    return "Shipped."


def answer(request: ModelRequest) -> str | ToolCall:
    return "It has shipped." if request.messages[-1].role == "tool" else call("look_up")


def runtime(**settings: object) -> Runtime:
    return Runtime(ScriptedModel(default=answer), tools=[look_up], limits={"messages_per_minute": None}, **settings)


async def main() -> None:
    async with AsyncExitStack() as stack:
        start = stack.enter_async_context
        agents = {"switched off": await start(runtime(disabled_extensions=["tracing"]))}
        agents["no SDK"] = await start(runtime())
        provider, exporter = TracerProvider(), InMemorySpanExporter()
        provider.add_span_processor(SimpleSpanProcessor(exporter))
        trace.set_tracer_provider(provider)
        agents["SDK"] = await start(runtime())
        agents["SDK, with content"] = await start(runtime(tracing={"content": True}))

        names = list(agents)
        seconds: dict[str, list[float]] = {name: [] for name in names}
        for number in range(ROUNDS):
            first = number % len(names)
            for name in names[first:] + names[:first]:
                started = time.perf_counter()
                await agents[name].ask("Where is my order?", session=str(number // TURNS_A_SESSION))
                seconds[name].append(time.perf_counter() - started)
                assert len(exporter.get_finished_spans()) == (4 if name.startswith("SDK") else 0)
                exporter.clear()
    base = statistics.median(seconds["switched off"])
    for name, each in seconds.items():
        print(f"{name:20} {statistics.median(each) * 1000:6.2f} ms   {statistics.median(each) / base:.3f} times")


if __name__ == "__main__":
    asyncio.run(main())
