"""Reads the part of a result that the prompt left out."""

import re
from typing import Annotated

from pydantic import Field

from agentloop.errors import ToolError
from agentloop.sessions import transcript
from agentloop.storage.database import Database
from agentloop.text import split
from agentloop.tools.context import Context

_PART_TOKENS = 3500


class RecallTool:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def recall(self, ctx: Context, handle: str, part: Annotated[int, Field(ge=1)] = 1) -> str:
        """Read a shortened result in full, one part at a time."""
        match = re.fullmatch(r"m(\d{1,18})", handle.strip())
        text = await self._db.read(transcript.result_text, ctx.session, int(match[1])) if match else None
        if text is None:
            raise ToolError(f"this chat has no result with the handle {handle!r}.")
        parts = split(text, _PART_TOKENS)
        if part > len(parts):
            raise ToolError(f"the last part is {len(parts)}.")
        return f"[Part {part} of {len(parts)}]\n{parts[part - 1]}"
