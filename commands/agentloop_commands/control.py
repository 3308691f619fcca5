"""Commands that never queue."""

from agentloop import Command, CommandContext


async def _stop(context: CommandContext) -> str:
    return "Stopped the current task." if await context.stop_turn() else "No active task to stop."


async def _restart(context: CommandContext) -> str:
    if context.request_restart():
        return "Restarting. Unfinished turns will resume."
    return "Nothing was restarted: /restart works only in `agentloop serve` and the terminal chat."


stop = Command("stop", "Stop the running turn and the subagents", _stop, priority=True, ignores_extra_words=True)
restart = Command("restart", "Restart the agent", _restart, priority=True, owner_only=True)
