"""`/experience`."""

import json

from agentloop import Command, CommandContext
from agentloop.extensions.experience.case_store import CaseStore, case_text
from agentloop.extensions.experience.offers import CODE_MINUTES
from agentloop.text import clip

_LISTED = 20
_USAGE = "Use /experience, or add: show N, correct N APPROACH, delete N, share N, unshare N or export."


async def _experience(context: CommandContext) -> str:
    book, (verb, target, rest) = context.experience, (*context.arguments.split(maxsplit=2), "", "", "")[:3]
    verb, digits = verb.lower(), target.lstrip("#")
    if verb in ("", "list"):
        return await _listing(book)
    if verb == "export":
        return f"```json\n{json.dumps(await book.export(target or None), indent=1, ensure_ascii=False)}\n```"
    if not digits.isdecimal():
        return _USAGE
    number = int(digits[:30])
    match verb, bool(rest):
        case "show", False:
            return case_text(*await book.show(number))
        case "correct", True:
            new = await book.correct(number, rest)
            return f"Case {number} is corrected. Case {new.id} supersedes it, and is consulted once it has been tried."
        case "delete", False:
            receipt = await book.delete(number)
            return f"Deleted case {number} (receipt {receipt.id}). Its messages, and any successor, stay."
        case "share", False:
            return await _terms(context, number)
        case "share", True:
            await book.confirm_sharing(number, rest.strip())
            return f"Case {number} is on offer. Nothing has been published; /experience unshare {number} takes it back."
        case "unshare", False:
            await book.stop_sharing(number)
            return f"Case {number} is not on offer."
    return _USAGE


async def _listing(book: CaseStore) -> str:
    found = await book.cases()
    lines = [f"Case {each.id}, {each.status}: {clip(' '.join(each.objective.split()), 40)}" for each in found[:_LISTED]]
    if len(found) > _LISTED:
        lines.append(f"{len(found) - _LISTED:,} older ones are in /experience export.")
    for each in (await book.patterns())[:_LISTED]:
        lines.append(f"Pattern {each.id}{', lapsed' * each.has_lapsed}: {clip(' '.join(each.seen.split()), 40)}")
    state = [] if book.config.experience.enabled else ["Experience is off."]
    return "\n".join([*state, *lines]) or "You have no cases here yet."


async def _terms(context: CommandContext, number: int) -> str:
    terms, code = await context.experience.propose_sharing(number)
    return (
        f"{case_text(*await context.experience.show(number))}\n\nIf you offer this case:\n"
        f"Intended use: {terms.intended_use}\nAttribution: {terms.attribution}\nCompensation: {terms.compensation}\n"
        f"To agree, send this within {CODE_MINUTES} minutes: {context.command_prefix}experience share {number} {code}"
    )


experience = Command(
    "experience", "Show your cases of earlier work, or change them", _experience, arguments="[show N|delete N|…]"
)
