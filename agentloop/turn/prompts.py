"""What a session's prompt holds besides its window: the tools on offer, and what extensions add."""

from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from agentloop.bus.inbox import Entry
from agentloop.config import Config, Role
from agentloop.context.additions import PromptAddition
from agentloop.context.prompt import PromptBuilder
from agentloop.sessions.session import Session
from agentloop.sessions.window import Window
from agentloop.tools.context import Context, Sender
from agentloop.tools.registry import ToolRegistry


@dataclass(frozen=True, slots=True, kw_only=True)
class PromptContext(Context):
    window: Window = field(repr=False)
    entry: Entry | None = field(repr=False)
    """None for a report on the next prompt. One without a turn is being previewed, so nothing may be stored for it."""
    budget: int


class Prompts:
    def __init__(
        self,
        config: Config,
        tools: ToolRegistry,
        contribute: Callable[[PromptContext], Awaitable[Sequence[PromptAddition]]],
        deps: Any,
    ) -> None:
        self._config = config
        self._tools = tools
        self._contribute = contribute
        self._deps = deps

    def builder(self, role: Role, session: Session) -> PromptBuilder:
        offer = self._tools.offer(role, session)
        return PromptBuilder(self._config, offer.specs, offer.persona, offer.skills)

    async def additions(
        self, window: Window, entry: Entry | None, budget: int, sender: Sender | None = None
    ) -> Sequence[PromptAddition]:
        session = window.session
        context = PromptContext(
            entry.on_behalf_of(session) if entry else session.person or "",
            session.key,
            entry.role if entry else "member",
            self._deps,
            sender or Sender(),
            group=session.is_shared,
            messages=[each for each in window.messages if entry and each.turn == (entry.turn or 0)],
            window=window,
            entry=entry,
            budget=budget,
        )
        return await self._contribute(context)
