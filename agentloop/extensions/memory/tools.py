"""The tools `recall`, `remember` and `forget`. Their scope comes from the turn, and no argument names one."""

import re
from collections.abc import Callable
from typing import Annotated

import anyio
from pydantic import Field

from agentloop.errors import ToolError
from agentloop.extensions.memory.passages import PART_TOKENS, best_passages
from agentloop.extensions.memory.recall import search_all
from agentloop.extensions.memory.scope import owner_of, scope_of
from agentloop.extensions.memory.service import MemoryService
from agentloop.sessions import attachments, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.derived import MESSAGES, Quote
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx
from agentloop.text import split
from agentloop.tools.context import Context
from agentloop.tools.policy import ToolGroup
from agentloop.tools.tool import Recalled, in_group

_PASSAGES = 8
_HANDLE = re.compile(r"[mf]\d{1,18}")
_Part = Annotated[int, Field(ge=1)]


def memory_tools(memory: MemoryService) -> list[Callable[..., object]]:
    async def recall(ctx: Context, query: str = "", handle: str = "", part: _Part = 1) -> Recalled:
        """Search all earlier conversations, files and facts by query. Or, by handle, read a shortened message, result
        or file in full, one part at a time. With both, search that one."""
        if not (query.strip() or handle.strip()):
            raise ToolError("give a query or a handle.")
        if not (handle := handle.strip()):
            return await search_all(memory, ctx, query)
        text, holder = await memory.db.read(_by_handle, ctx.session, handle, memory.project)
        parts, quotes = split(text, PART_TOKENS) or [""], (Quote(MESSAGES, holder.id, "content", holder.content),)
        if query.strip() and part == 1 and len(parts) > 1:
            found = await anyio.to_thread.run_sync(best_passages, handle, text, query, _PASSAGES)
            heading = f"{handle} has {len(parts)} parts. {'These places match best:' if found else 'Nothing matches.'}"
            return Recalled("\n".join([heading, *found]), quotes)
        if part > len(parts):
            raise ToolError(f"the last part is {len(parts)}.")
        return Recalled(f"[Part {part} of {len(parts)}]\n{parts[part - 1]}", quotes)

    @in_group(ToolGroup.MEMORY)
    async def remember(ctx: Context, text: str) -> str:
        """Keep a short, lasting fact for later conversations."""
        fact = await memory.chat_facts(ctx.session, ctx.person, ctx.role).remember(text, in_turn=True)
        return f"Remembered as #{fact.id}."

    @in_group(ToolGroup.MEMORY)
    async def forget(ctx: Context, fact: str | int) -> str:
        """Remove a remembered fact, named by its number or by words of it."""
        forgotten = await memory.chat_facts(ctx.session, ctx.person, ctx.role).forget(str(fact))
        return f"Forgot #{forgotten.id}."

    return [recall, remember, forget]


def _by_handle(tx: Tx, key: str, handle: str, project: str) -> tuple[str, Message]:
    """The text, and the message that holds it. What lies outside the scope is treated as if it did not exist."""
    session = sessions.require(tx, key)
    is_file, number = handle.startswith("f"), int(handle[1:]) if _HANDLE.fullmatch(handle) else 0
    message_id = attachments.holder_of(tx, number) if is_file else number
    holder, scope = sessions.holding(tx, message_id), scope_of(tx, session, project)
    is_shared = holder and scope and not (holder.parent or holder.is_temporary) and owner_of(holder) in scope.owners
    message = transcript.find(tx, holder.id, message_id) if holder and (is_shared or holder.id == session.id) else None
    if message is None or message.set_aside == "refused":
        raise ToolError(f"this chat has no {'file' if is_file else 'result'} with the handle {handle!r}.")
    if (text := attachments.text_of(tx, number) if is_file else message.original) is None:
        raise ToolError(f"{handle} is not a text file.")
    return text, message
