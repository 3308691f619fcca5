"""Connects the screen to the bus."""

import math
from contextlib import suppress

import anyio

from agentloop import (
    Channel,
    InboundMessage,
    MessageBus,
    OutboundMessage,
    Outcome,
    Receipt,
    Reply,
    Runtime,
    TextDelta,
    TextReset,
    ToolFinished,
    ToolStarted,
    TurnEvent,
)
from agentloop.errors import AgentLoopError
from agentloop.platform import clip, input_history
from agentloop_channels.terminal import rendering
from agentloop_channels.terminal.screen import TerminalScreen

_LEAVE = ("/exit", "/quit")
_ECHO_LINES = 12
_STATUS_SECONDS = 1


class TerminalChannel(Channel):
    name = "cli"

    def __init__(self, agent: Runtime, chat_id: str, sender_id: str) -> None:
        self._agent = agent
        self._chat_id = chat_id
        self._sender_id = sender_id
        self._key = f"{self.name}:{chat_id}"
        commands = {command.name: command.summary for command in agent.commands} | {"exit": "Leave the chat"}
        history = input_history(agent.config.data_dir, self._key)
        self._screen = TerminalScreen(commands, history, self._on_line, self._on_interrupt)
        self._typed, self._to_publish = anyio.create_memory_object_stream[str](math.inf)
        self._changed = anyio.Event()
        self._busy = self._has_tasks = False
        self._streamed = ""
        """The current model call's text, the printed part included."""
        self._shown: set[int] = set()
        """Replies that were printed from their events, and whose copy in the outbox is still to come."""

    async def run(self, bus: MessageBus) -> None:
        # Lines that were typed before leaving are still published; only the status is cancelled.
        async with anyio.create_task_group() as publishing, anyio.create_task_group() as watching:
            publishing.start_soon(self._publish, bus)
            watching.start_soon(self._keep_status)
            with self._typed, suppress(EOFError):
                await self._screen.run()
            watching.cancel_scope.cancel()
        self._agent.shutdown(drain_seconds=0.5)

    async def send(self, message: OutboundMessage) -> None:
        if message.reply_to in self._shown:
            self._shown.discard(message.reply_to)
        else:
            self._print_markdown(message.content)

    def show(self, about: Receipt, event: TurnEvent) -> None:
        match event:
            case TextDelta(text):
                self._write(text)
            case TextReset():
                if self._streamed != self._screen.draft:
                    self.note("The reply was cut off. Trying again.")
                self._streamed = self._screen.draft = ""
            case ToolStarted(name, arguments):
                self._end_text()
                self.note(f"· {name} {clip(arguments, 20)}")
            case ToolFinished(name, failed=True):
                self.note(f"· {name} failed")
            case Reply():
                self._show_reply(about, event)
        self._screen.redraw()

    def note(self, text: str, style: str = "dim") -> None:
        self._screen.print(rendering.plain(text, self._screen.width, style))

    def _show_reply(self, about: Receipt, reply: Reply) -> None:
        self._changed.set()
        if reply.outcome == Outcome.STOPPED:
            self._end_text()
            return
        if reply.outcome == Outcome.PAUSED:
            self._end_text()
            self.note("This chat is paused, so a person will answer. /resume gives it back to the agent.\n", "yellow")
            return
        if reply.text:
            self._shown.add(about.id)
        if not reply.outcome.is_from_model:
            self.note(f"{reply.text}\n", "red" if reply.outcome.is_error else "yellow")
            return
        self._write(reply.text[len(self._streamed) :])
        self._end_text()
        if reply.outcome == Outcome.TRUNCATED:
            self.note("The reply reached the model's limit on length.\n")

    def _write(self, text: str) -> None:
        self._streamed += text
        self._screen.draft += text
        if "\n" in text:
            settled, self._screen.draft = rendering.split_settled(self._screen.draft)
            self._print_markdown(settled)

    def _end_text(self) -> None:
        draft, self._streamed, self._screen.draft = self._screen.draft, "", ""
        self._print_markdown(draft)

    def _print_markdown(self, text: str) -> None:
        if text.strip():
            self._screen.print(rendering.markdown(text, self._screen.width) + "\n")

    def _on_line(self, text: str) -> None:
        if text.strip() in _LEAVE:
            self._screen.close()
            return
        self._busy = True
        self._typed.send_nowait(text)
        lines = clip(text, 600).split("\n")
        if len(lines) > _ECHO_LINES:
            lines = [*lines[: _ECHO_LINES - 1], f"[… {text.count(chr(10)) + 1} lines in all]"]
        self.note("> " + "\n  ".join(lines) + "\n", "bold cyan")

    def _on_interrupt(self) -> bool:
        if busy := self._busy or self._has_tasks:
            self._typed.send_nowait("/stop")
        return busy

    async def _publish(self, bus: MessageBus) -> None:
        with self._to_publish:
            async for text in self._to_publish:
                try:
                    await bus.publish_inbound(
                        InboundMessage(self.name, self._sender_id, self._chat_id, text, role="owner")
                    )
                except AgentLoopError as error:
                    self.note(f"Not sent. {error}\n", "red")
                self._changed.set()

    async def _keep_status(self) -> None:
        while True:
            self._changed = anyio.Event()
            status = await self._agent.status(self._key)
            self._busy = status.unanswered > 0
            self._has_tasks = await self._agent.sessions.has_unfinished_work(self._key)
            fields = [
                status.model.rpartition("/")[2],
                f"context {status.context_fill:.0%}" + " (compacted)" * bool(status.summaries),
                f"cost {status.spent.cost_text}",
                "working, Ctrl-C stops" if self._busy or self._has_tasks else self._key,
            ]
            self._screen.status = " · ".join(fields)
            self._screen.redraw()
            with anyio.move_on_after(_STATUS_SECONDS):
                await self._changed.wait()
