"""Lists that are read a page at a time."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from agentloop.storage.database import Row

T = TypeVar("T")
PAGE = 30
FETCHED = PAGE + 1
"""One row more than a page shows whether another follows."""


@dataclass(frozen=True, slots=True)
class Page(Generic[T]):
    items: list[T]
    next: str | None
    """The cursor of the following page."""


def page_of(
    rows: Sequence[Row], item: Callable[[Row], T], cursor: Callable[[Row], object] = lambda row: row["id"]
) -> Page[T]:
    return Page([item(row) for row in rows[:PAGE]], str(cursor(rows[PAGE - 1])) if len(rows) > PAGE else None)


def page_at(items: list[T], skipped: int) -> Page[T]:
    """For a list whose cursor is a count."""
    return Page(items[:PAGE], str(skipped + PAGE) if len(items) > PAGE else None)


def containing(text: str, *columns: str) -> tuple[str, list[str]]:
    """A condition, and its values, that one of the columns holds `text` in any case."""
    pattern = "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
    condition = " OR ".join(f"LOWER({column}) LIKE LOWER(?) ESCAPE '!'" for column in columns)
    return f"({condition})", [pattern] * len(columns)
