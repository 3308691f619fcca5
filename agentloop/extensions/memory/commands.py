"""Commands about what is remembered."""

from agentloop import Command, CommandContext
from agentloop.context.history import local_time
from agentloop.extensions.memory.facts import Fact
from agentloop.text import clip

_PAGE = 30
_USAGE = "Use /memory, /memory page N, /memory pin N, /memory unpin N, /memory correct N TEXT, or /forget N."


async def _remember(context: CommandContext) -> str:
    if not context.arguments.strip():
        return "Use /remember TEXT."
    return f"Remembered as #{(await context.memory.remember(context.arguments)).id}."


async def _forget(context: CommandContext) -> str:
    return await _forget_one(context, context.arguments)


async def _forget_one(context: CommandContext, wanted: str) -> str:
    if not wanted.strip():
        return "Use /forget NUMBER, or words of the fact. /memory lists them."
    fact = await context.memory.forget(wanted)
    return f"Forgot #{fact.id}." + " The messages that it came from stay in the transcript." * bool(fact.sources)


async def _memory(context: CommandContext) -> str:
    verb, rest = (*context.arguments.split(maxsplit=1), "", "")[:2]
    match verb.lower(), rest.split(maxsplit=1):
        case "" | "list", []:
            return await _listing(context, 1)
        case "page", [number] if number.isdecimal():
            return await _listing(context, max(1, int(number[:9])))
        case "pin" | "unpin" as action, [_, *_]:
            return f"{action.title()}ned #{(await context.memory.pin(rest, action == 'pin')).id}."
        case "correct", [number, text]:
            return f"Corrected. It is now #{(await context.memory.correct(number, text)).id}."
        case "forget", _:
            return await _forget_one(context, rest)
    return _USAGE


async def _listing(context: CommandContext, page: int) -> str:
    known = await context.memory.known()
    lines = [_line(each, in_group=context.group) for each in known[(page - 1) * _PAGE : page * _PAGE]]
    if (more := len(known) - page * _PAGE) > 0:
        lines.append(f"{more:,} more: /memory page {page + 1}")
    threads = await context.memory.open_threads() if page == 1 else []
    lines += [f"Open in {each.session}: {each.thread.text}" for each in threads[:5]]
    return "\n".join(lines) or ("There is no such page." if known else "Nothing is remembered here yet.")


def _line(fact: Fact, *, in_group: bool) -> str:
    source = f"message {fact.sources[0]} of {fact.session}" if fact.sources else fact.session
    about = [fact.type, "pinned" * fact.pinned, f"said by {fact.person}" * bool(in_group and fact.person)]
    text = clip(" ".join(fact.text.split()), 150)
    return f"#{fact.id} {text} ({', '.join(filter(None, about))}, from {source}, {local_time(fact.said_at)})"


remember = Command("remember", "Keep this for later conversations, word for word", _remember, arguments="TEXT")
memory = Command("memory", "Show what is remembered, or change it", _memory, arguments="[pin N|unpin N|correct N TEXT]")
forget = Command("forget", "Forget a fact", _forget, arguments="N|WORDS")
