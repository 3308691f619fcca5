"""Counts the source files in which one plain Telegram message runs code, from its arrival until its reply is sent.

Functions that only the tick and its housekeeping call are left out, since no message waits for them.
"""

import asyncio
import sys
import threading
from pathlib import Path

import agentloop
from agentloop import Runtime
from agentloop.testing import ScriptedModel
from tests.platforms import Telegram
from tests.support import serving, until

ROOT = Path(agentloop.__file__).parent.parent
PACKAGES = tuple(f"{ROOT}/{each}/" for each in ("agentloop", "channels", "commands"))


async def crossed() -> list[str]:
    files: dict[str, None] = {}
    is_counting = False

    def note(frame, event, _):
        name = frame.f_code.co_filename
        if is_counting and event == "call" and name.startswith(PACKAGES) and "/testing/" not in name:
            files[name.removeprefix(f"{ROOT}/")] = None

    threading.setprofile(note)
    sys.setprofile(note)
    sys.modules[agentloop.AgentLoop.__module__]._TICK_SECONDS = 3600
    platform = Telegram()
    async with platform.server:
        section = platform.settings(allow_from=[platform.id(2)])
        runtime = Runtime(ScriptedModel(default="Hello."), channels={"telegram": section})
        runtime.hosting.embedded = False
        async with runtime as agent, serving(agent, platform.channel(section)):
            await until(lambda: platform.is_connected)
            # The first message opens the session, and imports what is loaded on first use.
            for number in (1, 2):
                await agent.settle()
                is_counting = number == 2
                await platform.say("Hi", 2)
                await until(lambda number=number: len(platform.texts(2)) == number)
            is_counting = False
    return list(files)


if __name__ == "__main__":
    found = asyncio.run(crossed())
    print("\n".join(found), f"{len(found)} files", sep="\n")
