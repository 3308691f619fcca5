"""The one way in which a feature joins the runtime."""

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

from agentloop.bus.bus import MessageBus
from agentloop.config import Section
from agentloop.context.additions import PromptAddition
from agentloop.dispatch.commands import Command, CommandContext
from agentloop.events import Reply
from agentloop.providers.model import LLMResponse, ModelRequest, ToolCall
from agentloop.tools.context import Context


class Extension:
    """Override what you need. A method that is left out costs nothing."""

    name: str = ""
    """Under this, the store keeps the events that it is owed. The default is the name of its class."""
    Settings: ClassVar[type[Section] | None] = None
    """If it is set, a class that is loaded by name is built with its section of the configuration."""
    holds_streaming: bool = False
    """Show no text of a reply until `wrap_model_call` has returned it."""
    bus: MessageBus
    """Set when the runtime starts, before `run`."""
    data_dir: Path
    """The store's folder, in which it may keep a folder of its own. Set with `bus`."""

    def tools(self) -> Iterable[Callable[..., Any]]:
        """Functions, as for `Runtime(tools=…)`."""
        return ()

    def commands(self) -> Iterable[Command]:
        return ()

    async def run(self) -> None:
        """Started with the runtime, and cancelled when it stops."""

    async def tick(self) -> None:
        """Called about four times a second, and by `Runtime.settle`. The runtime waits for it, so keep it quick."""

    def carry(self) -> Mapping[str, str]:
        """Called where a message is sent or a subagent started. Its turn, in any process, gets `ctx.carried`."""
        return {}

    async def on_message(self, ctx: Context, text: str) -> str:
        """Return the text to store, or raise `MessageRefusedError`."""
        return text

    async def add_to_prompt(self, ctx: Context) -> str | PromptAddition | None:
        """Text for this turn's runtime context. It is not stored."""
        return None

    async def add_to_status(self, ctx: CommandContext) -> str | None:
        """Lines for the end of `/status`."""
        return None

    async def wrap_turn(self, ctx: Context, proceed: Callable[[], Awaitable[Reply]]) -> Reply:
        """Around all the calls of a turn. A changed reply is sent, but the transcript keeps what the model wrote."""
        return await proceed()

    async def wrap_model_call(
        self, ctx: Context, request: ModelRequest, proceed: Callable[[ModelRequest], Awaitable[LLMResponse]]
    ) -> LLMResponse:
        return await proceed(request)

    async def wrap_tool_call(self, ctx: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[str]]) -> str:
        """Return the result to store. `proceed` returns a tool's error as text too: an `ErrorText`."""
        return await proceed(call)

    async def turn_ended(self, ctx: Context, reply: Reply) -> None:
        """Called in the background, at least once."""

    async def messages_withdrawn(self, session: str, ids: Sequence[int]) -> None:
        """These messages were removed or changed. Called in the background, at least once."""

    async def messages_expired(self, session: str, ids: Sequence[int]) -> None:
        """`retention_days` removed these messages. Override it to keep what was learnt from them."""
        await self.messages_withdrawn(session, ids)

    async def person_erased(self, person: str) -> None:
        """Called in the background, at least once for each of the person's identities."""


def overriding(extensions: Iterable[Extension], method: str) -> list[Extension]:
    default = getattr(Extension, method)
    return [each for each in extensions if getattr(getattr(each, method), "__func__", None) is not default]
