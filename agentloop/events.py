"""What a turn reports: its progress, and last its reply."""

from dataclasses import dataclass, field
from enum import StrEnum

from agentloop.providers.model import Usage


class Outcome(StrEnum):
    ANSWERED = "answered"
    TRUNCATED = "truncated"
    """The model reached its limit on output."""
    COMMAND = "command"
    STOPPED = "stopped"
    STEP_LIMIT = "step_limit"
    REPEATING = "repeating"
    TOO_LONG = "too_long"
    MODEL_FAILED = "model_failed"
    SET_ASIDE = "set_aside"
    OVER_LIMIT = "over_limit"
    UNREADABLE = "unreadable"
    """The message held nothing but attachments that cannot be read."""
    FAILED = "failed"

    @property
    def is_error(self) -> bool:
        return self in (Outcome.TOO_LONG, Outcome.MODEL_FAILED, Outcome.SET_ASIDE, Outcome.OVER_LIMIT, Outcome.FAILED)

    @property
    def is_from_model(self) -> bool:
        return self in (Outcome.ANSWERED, Outcome.TRUNCATED)


@dataclass(frozen=True, slots=True)
class Reply:
    """The last event of every turn and command."""

    text: str
    outcome: Outcome = Outcome.ANSWERED
    usage: Usage = field(default_factory=Usage)
    notices: tuple[str, ...] = ()
    """What tools sent to a waiting caller along the way."""


@dataclass(frozen=True, slots=True)
class TextDelta:
    text: str


@dataclass(frozen=True, slots=True)
class TextReset:
    """The model call failed partway. Its text so far is void."""


@dataclass(frozen=True, slots=True)
class ToolStarted:
    name: str
    arguments: str


@dataclass(frozen=True, slots=True)
class ToolFinished:
    name: str
    failed: bool


@dataclass(frozen=True, slots=True)
class Notice:
    """A tool's `Context.send` or a request for approval, to a caller that waits."""

    text: str


TurnEvent = TextDelta | TextReset | ToolStarted | ToolFinished | Notice | Reply


STOPPED = Reply("Stopped.", Outcome.STOPPED)
