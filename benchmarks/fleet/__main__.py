"""python -m benchmarks.fleet [PART ...]"""

import asyncio
import os
import sys

from benchmarks.fleet import load
from benchmarks.fleet.faults import BROKEN_BUILD, under_faults
from tests.support import is_provider_variable

FULL_SIZE = {"messages": 20_000, "sessions": 1000}


async def postgres() -> None:
    assert (await under_faults(workers=3, on_postgres=True, **FULL_SIZE)).is_sound


async def sqlite() -> None:
    assert (await under_faults(workers=1, on_postgres=False, **FULL_SIZE)).is_sound


async def broken() -> None:
    found = await under_faults(workers=1, on_postgres=False, messages=6000, sessions=300, build=BROKEN_BUILD)
    assert found.lost and found.stored_twice and found.out_of_order
    assert found.tools_run_again and found.unanswered_on_telegram


async def timings() -> None:
    takeover, stop = await load.takeover_and_stop()
    for size, channel in ((1, "http"), (2, "http"), (2, "telegram")):
        await load.throughput(size, channel)
    slowdowns = [await load.falling_due(on_postgres=each) for each in (False, True)]
    assert takeover <= 15 and stop <= 0.25 and max(slowdowns) <= 2


async def soak() -> None:
    assert abs(await load.soak()) <= 0.1


PARTS = {each.__name__: each for each in (postgres, sqlite, broken, timings, soak)}

if __name__ == "__main__":
    for name in filter(is_provider_variable, list(os.environ)):
        del os.environ[name]
    for part in sys.argv[1:] or PARTS:
        print(f"## {part}", flush=True)
        asyncio.run(PARTS[part]())
