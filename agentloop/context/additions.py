"""What an extension adds to a prompt."""

from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class PromptAddition:
    name: str
    standing: str = ""
    """For the system message. It must change rarely."""
    this_turn: str = ""
    """For the runtime context of the newest user message."""
