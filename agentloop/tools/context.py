"""What a tool or an extension knows of the message that it is working on."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import Any

from agentloop.config import Role
from agentloop.errors import ToolError
from agentloop.sessions.transcript import Message


class Sender:
    """Where `Context.send` leads. This one is for previews, which have no chat to speak in."""

    async def send(self, text: str) -> None: ...

    async def send_file(self, name: str, data: bytes) -> None:
        raise ToolError("a file can be sent only during a turn.")


@dataclass(frozen=True, slots=True)
class Context:
    """It comes from the turn's sender, never from the model, so it can be trusted."""

    person: str
    """`channel:sender_id`."""
    session: str
    """The session's key."""
    role: Role
    deps: Any
    """What was given to `Runtime` as `deps`."""
    _sender: Sender = field(default_factory=Sender, repr=False)
    _: KW_ONLY
    group: bool = False
    """Other people see the answer too."""
    messages: Sequence[Message] = field(default=(), repr=False)
    """The turn's stored messages so far, each with its `id`."""
    saw_mask: bool = field(default=False, repr=False)
    """Whether a secret has been masked in what this session's model was shown."""

    @property
    def text(self) -> str:
        """What the turn answers."""
        return "\n".join(each.text for each in self.messages if each.role == "user")

    async def send(self, text: str) -> None:
        """Send a message to this chat now, ahead of the turn's reply."""
        await self._sender.send(text)

    async def send_file(self, name: str, data: bytes) -> None:
        """Raises ToolError where the chat cannot take it."""
        await self._sender.send_file(name, data)
