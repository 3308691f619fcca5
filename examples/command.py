"""A slash command of your own. It calls no model, and stays out of the transcript."""

import asyncio

from agentloop import Command, CommandContext, Runtime
from agentloop.testing import ScriptedModel


async def room(ctx: CommandContext) -> str:
    status = await ctx.status()
    return f"{status.context_window - status.context_tokens:,} tokens are free in {ctx.session}."


async def main() -> None:
    command = Command("room", "Show how much of the window is free", room, priority=True)
    async with Runtime(ScriptedModel(), commands=[command]) as agent:
        print((await agent.ask("/room")).text)
        print((await agent.ask("/rom")).text)


asyncio.run(main())
