"""Commands about the last turn."""

from agentloop import Command, CommandContext

_NOT_UNDONE = "What tools did is not undone."


async def _undo(context: CommandContext) -> str:
    removed = await context.undo()
    used = ", ".join(dict.fromkeys(call.name for message in removed for call in message.tool_calls))
    reply = f"Removed the last turn. {_NOT_UNDONE}" + f" It used {used}." * bool(used)
    if await context.has_background_work():
        reply += f" A background task is still running; {context.command_prefix}stop ends it."
    return reply


async def _retry(context: CommandContext) -> str:
    await context.retry()
    return ""


async def _take(context: CommandContext) -> str:
    wanted = context.arguments.strip()
    if wanted and not wanted.isdecimal():
        return "Use /take NUMBER, or /take alone to see how many there are."
    takes = await context.take(int(wanted[:9]) if wanted else None)
    if takes.count < 2:
        return "The last turn has no other take. /retry writes one."
    return f"Take {takes.current} of {takes.count}. {_NOT_UNDONE}\n\n{takes.text}".strip()


undo = Command("undo", "Remove the last turn; what tools did is not undone", _undo)
retry = Command("retry", "Answer the last turn again, and keep the old answer; tools may run again", _retry)
take = Command("take", "Switch to another answer to the last turn", _take, arguments="[N]")
