"""What a tool knows of the turn that called it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

from agentloop.config import Role


@dataclass(frozen=True, slots=True)
class Context:
    """It comes from the turn's sender, never from the model, so a tool can trust it."""

    person: str
    """`channel:sender_id`."""
    session: str
    """The session's key."""
    role: Role
    deps: Any
    """What was given to `Runtime` as `deps`."""
    _send: Callable[[str], Awaitable[None]] = field(repr=False)
    _send_file: Callable[[str, bytes], Awaitable[None]] = field(repr=False)
    saw_mask: bool = field(default=True, repr=False)
    """Whether the model may have been shown the mask of a secret before it made this call."""

    async def send(self, text: str) -> None:
        """Send a message to this chat now, ahead of the turn's reply."""
        await self._send(text)

    async def send_file(self, name: str, data: bytes) -> None:
        """Raises ToolError where the chat cannot take it."""
        await self._send_file(name, data)
