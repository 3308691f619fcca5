"""A resumed turn on the embedded model, with and without compaction: prompt tokens and time to the first token."""

import asyncio
import json
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from agentloop import Runtime, TextDelta
from agentloop.sessions.records import read_transcript
from agentloop.testing import MovableClock

OPENING = ("My dog is called Biscuit, and we are going to Lisbon on 14 March.", "That sounds like a lovely trip.")
TOPICS = ("trams", "weather", "markets", "museums", "beaches", "parks", "bakeries", "viewpoints")
ADVICE = (
    "For {0}, it pays to go early in the day, when there are fewer visitors. Check the opening times before you set "
    "out, carry some water, and wear shoes with a good grip, as the streets are steep and the stones are smooth. Ask "
    "the people who live there what they think of the {0}: they often know better than a guidebook does."
)
QUESTION, FACT = "What is my dog called?", "Biscuit"


@dataclass(frozen=True)
class Resumed:
    prompt_tokens: int
    first_token_seconds: float
    remembered: bool


async def resume(ttl_minutes: int) -> Resumed:
    turns = [OPENING, *((f"What should I know about the {topic}?", ADVICE.format(topic)) for topic in TOPICS)]
    records = [
        {"role": role, "content": text}
        for turn in turns
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]
    clock = MovableClock()
    with tempfile.TemporaryDirectory() as folder:
        settings = {"data_dir": Path(folder), "clock": clock, "session_ttl_minutes": ttl_minutes}
        async with Runtime(**settings) as agent:
            await agent.sessions.add("app:default", read_transcript(json.dumps(records).encode(), "the benchmark"))
            await agent.ask("Thank you, that is all for now.")
            clock.advance(minutes=30)
            await agent.settle()
        # A second runtime has a cold cache, as a provider does once a session has been idle.
        async with Runtime(**settings) as agent:
            await agent.prepare()
            start, first = time.perf_counter(), None
            async for event in agent.stream(QUESTION):
                if first is None and isinstance(event, TextDelta):
                    first = time.perf_counter() - start
    return Resumed(event.usage.input_tokens, first, FACT in event.text)


async def main() -> None:
    print("| Resumed turn | Prompt tokens | First token | Knew the dog's name |\n|---|---|---|---|")
    for name, ttl_minutes in (("Full history", 0), ("Compacted", 15)):
        run = await resume(ttl_minutes)
        remembered = "yes" if run.remembered else "no"
        print(f"| {name} | {run.prompt_tokens:,} | {run.first_token_seconds:.1f} s | {remembered} |")


if __name__ == "__main__":
    asyncio.run(main())
