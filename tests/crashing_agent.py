"""An agent whose tools leave traces, hang or kill it. Run as a program: CONFIG TRACE_FILE."""

import asyncio
import os
import signal
import sys
from pathlib import Path

from agentloop import Runtime


def trace(line):
    with Path(sys.argv[2]).open("a") as file:
        print(line, file=file)


async def quick() -> str:
    trace("quick")
    return "quick result"


async def slow() -> str:
    trace("slow")
    await asyncio.sleep(600)
    return "slow result"


async def crash() -> None:
    trace("crash")
    os.kill(os.getpid(), signal.SIGKILL)


asyncio.run(Runtime.from_config(sys.argv[1], tools=[quick, slow, crash]).serve())
