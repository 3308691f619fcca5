"""Reads the part of a result that the prompt left out."""

import re
from typing import Annotated

from pydantic import Field

from agentloop.errors import ToolError
from agentloop.sessions import transcript
from agentloop.storage.database import Database
from agentloop.text import split, text_of_file
from agentloop.tools.context import Context
from agentloop.tools.transfers import attached_file

_PART_TOKENS = 3500


class RecallTool:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def recall(self, ctx: Context, handle: str, part: Annotated[int, Field(ge=1)] = 1) -> str:
        """Read a shortened result or file in full, one part at a time."""
        parts = split(await self._text(ctx.session, handle.strip()), _PART_TOKENS) or [""]
        if part > len(parts):
            raise ToolError(f"the last part is {len(parts)}.")
        return f"[Part {part} of {len(parts)}]\n{parts[part - 1]}"

    async def _text(self, session: str, handle: str) -> str:
        if handle.startswith("f"):
            if (text := text_of_file(await attached_file(self._db, session, handle))) is None:
                raise ToolError(f"{handle} is not a text file.")
            return text
        match = re.fullmatch(r"m(\d{1,18})", handle)
        text = await self._db.read(transcript.result_text, session, int(match[1])) if match else None
        if text is None:
            raise ToolError(f"this chat has no result with the handle {handle!r}.")
        return text
