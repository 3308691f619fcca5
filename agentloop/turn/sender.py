"""What a tool or an extension sends to the chat while a turn runs."""

from dataclasses import replace

from agentloop.bus.messages import File, OutboundMessage
from agentloop.errors import ToolError
from agentloop.events import Notice
from agentloop.sessions import session as sessions
from agentloop.sessions.attachments import LARGEST_ATTACHMENT_BYTES
from agentloop.sessions.session import Address
from agentloop.text import clean
from agentloop.tools.context import Sender
from agentloop.tools.registry import ToolRegistry
from agentloop.turn.journal import Journal


class TurnSender(Sender):
    def __init__(self, journal: Journal, tools: ToolRegistry) -> None:
        self._journal = journal
        self._tools = tools

    async def send(self, text: str) -> None:
        text = clean(self._tools.secrets.mask(text))
        if await self._journal.has_caller():
            self._journal.notices.append(text)
            self._journal.emit(Notice(text))
        else:
            await self._journal.post(OutboundMessage.to(await self._address(), text))

    async def send_file(self, name: str, data: bytes) -> None:
        if (address := await self._address()).channel not in self._tools.channels_with_files:
            raise ToolError("this chat cannot take files.")
        if not 0 < len(data) <= LARGEST_ATTACHMENT_BYTES:
            raise ToolError(f"a file must hold 1 byte to 20 MB, and this has {len(data):,} bytes.")
        file = File("".join(filter(str.isprintable, name.rpartition("/")[2])) or "file", data)
        await self._journal.post(replace(OutboundMessage.to(address, ""), file=file))

    async def _address(self) -> Address:
        chat = self._journal.window.session.chat
        return (await self._journal.read(lambda tx: sessions.require(tx, chat))).address
