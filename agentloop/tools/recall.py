"""Brings back what the prompt has shortened or left out."""

import re
from typing import Annotated

from pydantic import Field

from agentloop.errors import ToolError
from agentloop.sessions import attachments, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.derived import MESSAGES, Quote
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Database, Tx
from agentloop.text import split, text_of_file
from agentloop.tools.context import Context
from agentloop.tools.tool import Recalled

_PART_TOKENS = 3500


class RecallTool:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def recall(self, ctx: Context, handle: str, part: Annotated[int, Field(ge=1)] = 1) -> Recalled:
        """Read a shortened message, result or file in full, one part at a time."""
        text, holder = await self._db.read(_by_handle, ctx.session, handle.strip())
        parts = split(text, _PART_TOKENS) or [""]
        if part > len(parts):
            raise ToolError(f"the last part is {len(parts)}.")
        return Recalled(
            f"[Part {part} of {len(parts)}]\n{parts[part - 1]}",
            (Quote(MESSAGES, holder.id, "content", holder.content),),
        )


def _by_handle(tx: Tx, key: str, handle: str) -> tuple[str, Message]:
    """The text, and the message that holds it."""
    session = sessions.require(tx, key)
    if handle.startswith("f"):
        file = attachments.by_handle(tx, key, handle)
        if (text := text_of_file(file.data)) is None:
            raise ToolError(f"{handle} is not a text file.")
        return text, next(iter(transcript.following(tx, session.id, file.message_id - 1, 1)))
    match = re.fullmatch(r"m(\d{1,18})", handle)
    message = transcript.find(tx, session.id, int(match[1])) if match else None
    if message is None or message.id <= session.dropped_to:
        raise ToolError(f"this chat has no result with the handle {handle!r}.")
    return message.original, message
