"""How memory and experience join the loop, which knows nothing else about them."""

from dataclasses import dataclass

from agentloop.bus.inbox import Entry
from agentloop.sessions.window import Window


@dataclass(frozen=True, slots=True)
class Addition:
    name: str
    standing: str = ""
    """For the system message. It must change rarely."""
    this_turn: str = ""
    """For the runtime context of the newest user message."""


class Feature:
    async def add_to_prompt(self, window: Window, entry: Entry | None, budget: int) -> Addition | None:
        """Asked at the start of a turn, and with no `entry` for a report on the next one."""
        return None

    async def tick(self) -> None:
        """Start whatever is due in the background."""
