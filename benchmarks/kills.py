"""500 messages over 50 chats on each platform's stand-in, while `serve` is killed 20 times."""

import asyncio
import os
import sys
import tempfile
from contextlib import AsyncExitStack
from pathlib import Path

from tests.killing import under_kills
from tests.platforms import Slack, Telegram
from tests.support import Cli, is_provider_variable


async def main() -> bool:
    sound = True
    for platform in (Telegram(), Slack()):
        with tempfile.TemporaryDirectory() as folder:
            async with platform.server, AsyncExitStack() as stack:
                tally = await under_kills(platform, Cli(Path(folder), stack), messages=500, chats=50, kills=20)
        print(platform.name, tally, f"refused requests: {len(platform.server.violations)}")
        sound &= not (tally.chats_with_wrong_transcript or tally.unanswered or platform.server.violations)
    return sound


if __name__ == "__main__":
    for name in filter(is_provider_variable, list(os.environ)):
        del os.environ[name]
    sys.exit(not asyncio.run(main()))
