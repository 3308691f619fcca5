"""Messages as the page gets them."""

from dataclasses import dataclass, replace

from agentloop import Message, ToolCall
from agentloop.admin import MessageRole, SetAside, SummaryDetails, TranscriptPage
from agentloop_channels.console.markdown import Piece, pieces

_LONGEST_IN_A_PAGE = 20_000


@dataclass(frozen=True, slots=True)
class ShownMessage:
    id: int
    turn: int
    role: MessageRole
    name: str | None
    timestamp: float | None
    text: str
    markdown: list[Piece] | None
    """Only replies are Markdown."""
    is_clipped: bool
    tool_calls: list[ToolCall]
    tool_call_id: str | None
    failed: bool
    automatic: bool
    cut_short: bool
    set_aside: SetAside | None
    level: int
    rendition: str


@dataclass(frozen=True, slots=True)
class ShownPage:
    messages: list[ShownMessage]
    covers: list[SummaryDetails]
    cleared_to: int
    dropped_to: int
    previous_id: int
    has_later: bool


def shown_page(page: TranscriptPage) -> ShownPage:
    messages = [shown_message(each, _LONGEST_IN_A_PAGE) for each in page.messages]
    return ShownPage(messages, page.covers, page.cleared_to, page.dropped_to, page.previous_id, page.has_later)


def shown_message(message: Message, longest: int | None = None) -> ShownMessage:
    text = message.text[:longest]
    calls = [replace(each, arguments=each.arguments[:longest], extra={}) for each in message.tool_calls]
    lengths = [len(message.text), *(len(each.arguments) for each in message.tool_calls)]
    return ShownMessage(
        id=message.id,
        turn=message.turn,
        role=message.role,
        name=message.name,
        timestamp=message.timestamp,
        text=text,
        markdown=pieces(text) if message.role == "assistant" else None,
        is_clipped=longest is not None and max(lengths) > longest,
        tool_calls=calls,
        tool_call_id=message.tool_call_id,
        failed=message.role == "tool" and not message.succeeded and text.startswith("Error"),
        automatic=message.automatic,
        cut_short=message.cut_short,
        set_aside=message.set_aside,
        level=message.level,
        rendition=message.rendition,
    )
