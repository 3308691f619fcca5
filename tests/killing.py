"""Sends messages through a platform to a real `serve` that is killed at random moments, and checks the result."""

import random
import re
from dataclasses import dataclass

import anyio

from agentloop.admin.archive import open_archive
from agentloop.plugins import read_config
from agentloop.testing import ModelServer
from tests.support import NO_LIMITS, until

MARKER = re.compile(r"m\d+x")


@dataclass
class Tally:
    chats_with_wrong_transcript: int = 0
    unanswered: int = 0
    repeated_replies: int = 0


async def under_kills(platform, cli, *, messages, chats, kills, seed=1):
    chance = random.Random(seed)

    async def answer(request):
        await anyio.sleep(chance.uniform(0, 0.3))
        return "Got " + " ".join(MARKER.findall(request.messages[-1].content))

    sent = {user: [] for user in range(1, chats + 1)}
    async with ModelServer(default=answer) as model:
        cli.configure(model, limits=NO_LIMITS, channels={platform.name: platform.settings(allow_from=["*"])})
        for life in range(kills):
            calls = len(platform.server.calls)
            process = await cli.start("serve")
            await until(lambda calls=calls: len(platform.server.calls) > calls)
            numbers = range(life * messages // kills, (life + 1) * messages // kills)
            doomed = chance.choice(numbers)
            for number in numbers:
                user = number % chats + 1 if number < chats else chance.randint(1, chats)
                sent[user].append(f"m{number}x")
                await platform.say(sent[user][-1], user)
                if number <= doomed:
                    await anyio.sleep(chance.uniform(0, 0.08))
                if number == doomed:
                    process.kill()
                    await process.wait()
        await cli.start("serve")
        with anyio.move_on_after(60):
            while any(_unanswered(platform, user, texts) for user, texts in sent.items()):
                await anyio.sleep(0.1)
    tally = Tally()
    async with open_archive(read_config(cli.config)) as archive:
        for user, texts in sent.items():
            messages = (await archive.read(platform.key(user))).messages
            stored = [each.content for each in messages if each.role == "user"]
            if missing := _unanswered(platform, user, texts):
                print(missing, [(each.content, each.set_aside) for each in messages], platform.texts(user), sep="\n")
            tally.chats_with_wrong_transcript += stored != texts
            tally.unanswered += len(_unanswered(platform, user, texts))
            tally.repeated_replies += len(platform.texts(user)) - len(set(platform.texts(user)))
    return tally


def _unanswered(platform, user, texts):
    return set(texts) - set(MARKER.findall(" ".join(platform.texts(user))))
