"""Runs the calls of one reply side by side, each under the sender's rights, and checkpoints each result."""

from dataclasses import replace

import anyio

from agentloop.admin.parts import Parts
from agentloop.bus import outbox
from agentloop.bus.messages import File, Notice, OutboundMessage, ToolFinished, ToolStarted
from agentloop.dispatch.slots import TurnSlot
from agentloop.errors import ToolError
from agentloop.extensions.approvals import approvals
from agentloop.extensions.approvals.approvals import CallKey
from agentloop.extensions.approvals.extension import Consent
from agentloop.providers.model import LLMResponse, ModelRequest, ToolCall
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.sessions.attachments import LARGEST_ATTACHMENT_BYTES
from agentloop.sessions.session import Address
from agentloop.sessions.transcript import Message
from agentloop.text import clean
from agentloop.tools import masks
from agentloop.tools.context import Context
from agentloop.tools.registry import ToolResult
from agentloop.turn.journal import Journal

_MOST_CALLS = 64


class Calls:
    def __init__(self, parts: Parts, journal: Journal, place: TurnSlot) -> None:
        self._parts = parts
        self._journal = journal
        self._consent = Consent(parts, journal, place.vacated)
        self.notices: list[str] = []
        entry, session = journal.entry, journal.window.session
        self._context = Context(journal.person, session.key, entry.role, parts.deps, self._send, self._send_file)

    async def run(self, request: ModelRequest, response: LLMResponse) -> None:
        """`response` is the reply that was recorded last."""
        reply = self._journal.window.messages[-1]
        typed = [each.content for each in self._journal.own_messages if each.role == "user" and not each.automatic]
        self._context = replace(self._context, saw_mask=masks.count(request.text) > masks.count("\n".join(typed)))
        async with anyio.create_task_group() as tasks:
            for index, call in enumerate(response.tool_calls, 1):
                obstacle = f"one reply can make {_MOST_CALLS} calls" if index > _MOST_CALLS else None
                if response.finish_reason == "length" and index == len(response.tool_calls):
                    obstacle = "the call was cut off by the limit on output"
                tasks.start_soon(self._run, reply, call, obstacle, False)

    async def resume(self) -> None:
        """Take up the calls that were waiting for approval when the last process ended."""
        async with anyio.create_task_group() as tasks:
            for reply, call in transcript.open_calls(self._journal.window.messages):
                tasks.start_soon(self._run, reply, call, None, True)

    async def _run(self, reply: Message, call: ToolCall, obstacle: str | None, asked_before: bool) -> None:
        bus, journal = self._parts.bus, self._journal
        bus.emit(journal.receipt, ToolStarted(call.name, call.arguments))
        if obstacle:
            result = ToolResult.error(f"{obstacle}, so this one did not run.")
        else:
            result = await self._parts.tools.run(
                call, self._context, journal.window.session, lambda: self._consent.refusal(reply.id, call), asked_before
            )
        if asked_before:
            # The tool may have gone since, and then nothing has closed the request.
            await journal.commit(lambda tx: approvals.take(tx, CallKey(journal.entry.id, reply.id, call.id)))
        message = Message("tool", result.text, name=call.name, tool_call_id=call.id, succeeded=not result.failed)
        await journal.record(message, result.quotes)
        bus.emit(journal.receipt, ToolFinished(call.name, result.failed))

    async def _send(self, text: str) -> None:
        parts, receipt = self._parts, self._journal.receipt
        text = clean(parts.tools.secrets.mask(text))
        if await self._journal.has_caller():
            self.notices.append(text)
            parts.bus.emit(receipt, Notice(text))
        else:
            await self._post(OutboundMessage.to(await self._address(), text))

    async def _send_file(self, name: str, data: bytes) -> None:
        if (address := await self._address()).channel not in self._parts.bus.reception.channels:
            raise ToolError("this chat cannot take files.")
        if not 0 < len(data) <= LARGEST_ATTACHMENT_BYTES:
            raise ToolError(f"a file must hold 1 byte to 20 MB, and this has {len(data):,} bytes.")
        file = File("".join(filter(str.isprintable, name.rpartition("/")[2])) or "file", data)
        await self._post(replace(OutboundMessage.to(address, ""), file=file))

    async def _address(self) -> Address:
        return (await self._journal.read(lambda tx: sessions.require(tx, self._journal.window.session.chat))).address

    async def _post(self, message: OutboundMessage) -> None:
        await self._journal.commit(lambda tx: outbox.add(tx, message, self._parts.clock.now(), self._context.person))
        self._parts.bus.deliver(message.address.key)
