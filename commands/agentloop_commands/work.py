"""Commands about approvals, subagents and schedules."""

from functools import partial

from agentloop import Command, CommandContext
from agentloop.text import clip


async def _answer(approved: bool, context: CommandContext) -> str:
    waiting = await context.approvals()
    number = context.arguments.lstrip("#")
    chosen = [each for each in waiting if (number == str(each.id) if number else context.has_seen(each))]
    if len(chosen) == 1:
        await context.answer_approval(chosen[0], approved)
        return f"{'Approved' if approved else 'Denied'} request {chosen[0].id}:\n{chosen[0].question}"
    if not waiting:
        return "No call is waiting for approval."
    return "\n".join(
        ["Name one of these by its number.", *(f"Request {each.id}:\n{each.question}" for each in waiting)]
    )


async def _tasks(context: CommandContext) -> str:
    lines = [
        f"{each.id}: {each.outcome or 'running'}: {clip(' '.join(each.task.split()), 40)}"
        for each in await context.tasks()
    ]
    return "\n".join(lines) or "This chat has no tasks."


async def _schedule(context: CommandContext) -> str:
    match context.arguments.lower().split():
        case [] | ["list"]:
            return await context.schedules()
        case ["cancel", number] if number.isdecimal():
            return await context.cancel_schedule(int(number[:30]))
    return "Use /schedule, or /schedule cancel NUMBER. To add one, ask for it in your own words."


approve = Command(
    "approve", "Let a waiting call run", partial(_answer, True), arguments="[N]", priority=True, owner_only=True
)
deny = Command(
    "deny", "Refuse a waiting call", partial(_answer, False), arguments="[N]", priority=True, owner_only=True
)
tasks = Command("tasks", "List this chat's subagents", _tasks)
schedule = Command("schedule", "List or cancel this chat's schedules", _schedule, arguments="[cancel N]")
