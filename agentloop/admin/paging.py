"""Lists that are read a page at a time."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentloop.errors import AgentLoopError
from agentloop.sessions.transcript import END

T = TypeVar("T")
NO_CURSOR = "That is not a cursor. Pass the `next` of the page before."
PAGE = 30
FETCHED = PAGE + 1
"""One row more than a page shows whether another follows."""


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None
    """The cursor of the following page, or None on the last."""


def page_of(items: list[T], cursor: Callable[[T], object]) -> Page[T]:
    return Page(items[:PAGE], str(cursor(items[PAGE - 1])) if len(items) > PAGE else None)


def number_in(cursor: str | None, first: int = END) -> int:
    """An id to read back from, or a count of items to skip."""
    if cursor is not None and not (re.fullmatch("[0-9]{1,19}", cursor) and int(cursor) <= END):
        raise AgentLoopError(NO_CURSOR)
    return first if cursor is None else int(cursor)
