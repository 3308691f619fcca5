"""How memory and experience join the loop, which knows nothing else about them."""

from dataclasses import dataclass

from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Reply
from agentloop.sessions.session import Session
from agentloop.sessions.window import Window
from agentloop.storage.database import Tx
from agentloop.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class PromptAddition:
    name: str
    standing: str = ""
    """For the system message. It must change rarely."""
    this_turn: str = ""
    """For the runtime context of the newest user message."""


class Feature:
    def tools(self) -> list[Tool]:
        return []

    async def add_to_prompt(self, window: Window, entry: Entry | None, budget: int) -> PromptAddition | None:
        """Asked at the start of a turn, and with no `entry` for a report on the next one.

        An `entry` without a turn is only being previewed, so nothing may be stored for it.
        """
        return None

    def turn_ended(self, tx: Tx, session: Session, reply: Reply) -> None:
        """Within the turn's last commit."""

    async def tick(self) -> None:
        """Start whatever is due in the background."""
