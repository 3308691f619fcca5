"""python -m benchmarks.fleet [PART ...] [--release COMMAND] [--seconds N] [--messages N]"""

import argparse
import asyncio
import os

from benchmarks.fleet import distance, load
from benchmarks.fleet.faults import BROKEN_BUILD, under_faults
from tests.support import is_provider_variable

_DELAY_SECONDS, _FAR_SECONDS = 0.002, 0.02


async def postgres(options: argparse.Namespace) -> None:
    size = {"messages": options.messages, "sessions": options.messages // 20}
    assert (await under_faults(workers=3, on_postgres=True, delay=_DELAY_SECONDS, **size)).is_sound


async def sqlite(options: argparse.Namespace) -> None:
    size = {"messages": options.messages, "sessions": options.messages // 20}
    assert (await under_faults(workers=1, on_postgres=False, **size)).is_sound


async def rates(options: argparse.Namespace) -> None:
    print("No delay:", near := await distance.under_load(0, options.seconds))
    print("At 2 ms:", far := await distance.under_load(_DELAY_SECONDS, options.seconds))
    print(f"That is {far.turns_a_second / near.turns_a_second:.2f} of the rate with no delay")
    if options.release:
        old = await distance.under_load(_DELAY_SECONDS, options.seconds, build=[options.release])
        print(f"The release at 2 ms: {old}\nThis build does {far.turns_a_second / old.turns_a_second:.1f} times that")
        assert far.turns_a_second >= 5 * old.turns_a_second
    assert far.turns_a_second >= 0.7 * near.turns_a_second


async def trips(options: argparse.Namespace) -> None:
    report = "{}: a lone turn waits for {:.1f} round trips, and an idle worker makes {:.1f} a second"
    if options.release:
        print(report.format("The release", *await distance.alone([options.release])))
    waited, idle = await distance.alone()
    print(report.format("This build", waited, idle))
    assert round(waited) <= 15 and idle <= 10


async def scaling(options: argparse.Namespace) -> None:
    done = {}
    for size in (1, 4):
        found = await distance.under_load(_FAR_SECONDS, options.seconds, size=size, agent={"max_concurrent_turns": 4})
        print(f"{size} at 20 ms, with 4 turns each: {found}")
        done[size] = found.turns_a_second
    print(f"Four workers do {done[4] / done[1]:.1f} times the work of one")
    assert done[4] >= 3 * done[1]


async def broken(options: argparse.Namespace) -> None:
    found = await under_faults(workers=1, on_postgres=False, messages=6000, sessions=300, build=BROKEN_BUILD)
    assert found.lost and found.stored_twice and found.out_of_order
    assert found.tools_run_again and found.unanswered_on_telegram


async def timings(options: argparse.Namespace) -> None:
    takeover, stop = await load.takeover_and_stop()
    for size, channel in ((1, "http"), (2, "http"), (2, "telegram")):
        await load.throughput(size, channel)
    slowdowns = [await load.falling_due(on_postgres=each) for each in (False, True)]
    assert takeover <= 15 and stop <= 0.25 and max(slowdowns) <= 2


async def soak(options: argparse.Namespace) -> None:
    assert abs(await load.soak()) <= 0.1


PARTS = {each.__name__: each for each in (postgres, sqlite, broken, rates, trips, scaling, timings, soak)}

if __name__ == "__main__":
    for name in filter(is_provider_variable, list(os.environ)):
        del os.environ[name]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.fleet")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}; all by default")
    parser.add_argument("--release", help="the path of an earlier release's `agentloop` command, to compare with")
    parser.add_argument("--seconds", type=float, default=20, help="how long each rate is measured")
    parser.add_argument("--messages", type=int, default=20_000, help="how many are sent under faults")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"there is no part {', '.join(sorted(unknown))}")
    for part in options.parts or PARTS:
        print(f"## {part}", flush=True)
        asyncio.run(PARTS[part](options))
