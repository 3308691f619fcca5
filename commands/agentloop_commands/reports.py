"""Commands that only report."""

from agentloop import Command, CommandContext
from agentloop.text import counted, duration


async def _status(context: CommandContext) -> str:
    now = await context.status()
    state = f"working, {now.unanswered - 1} waiting" if now.unanswered else f"idle for {duration(now.idle_seconds)}"
    failed = f" ({now.failed_summaries} failed, so an excerpt stands in)" if now.failed_summaries else ""
    summaries = counted(now.summaries, "summary", "summaries")
    lines = [
        f"Session: {context.session}, {state}",
        f"You: {context.person} ({context.role})",
        f"Model: {now.model}",
        f"Context: about {now.context_tokens:,} of {now.context_window:,} tokens ({now.context_fill:.0%})",
        f"History: {counted(now.live_messages, 'live message')}, {summaries}{failed}",
        f"Idle compaction: after {now.ttl_minutes:g} min" if now.ttl_minutes else "Idle compaction: off",
    ]
    return "\n".join([*lines, *await context.status_lines()])


async def _context(context: CommandContext) -> str:
    now = await context.status()
    heading = (
        f"The next prompt has about {now.context_tokens:,} of the {now.prompt_budget:,} tokens that it may take "
        f"({now.context_tokens / now.prompt_budget:.0%}), in a window of {now.context_window:,}."
    )
    return "\n".join([heading, *(f"{each.part}: {each.tokens:,}" for each in now.shares)])


async def _usage(context: CommandContext) -> str:
    spent = (await context.status()).spent
    tokens = spent.usage
    return (
        f"This session has made {counted(spent.calls, 'model call')}.\n"
        f"Tokens: {tokens.input_tokens:,} in ({tokens.cached_tokens:,} cached), {tokens.output_tokens:,} out\n"
        f"Cost: {spent.cost_text}"
    )


async def _help(context: CommandContext) -> str:
    return "\n".join(
        f"{context.command_prefix}{command.name} {command.arguments}".strip()
        + f": {command.summary}{' (owners)' * command.owner_only}"
        for command in sorted(context.commands, key=lambda command: command.name)
    )


status = Command("status", "Show the session, your id, the model and the context", _status, priority=True)
context = Command("context", "Show what fills the window", _context)
usage = Command("usage", "Show this session's tokens and cost", _usage)
help_ = Command("help", "List the commands", _help)
