"""The windows that turns have read lately, so that a session's next turn reads and renders only what is new."""

from contextlib import suppress

from cachetools import TTLCache

from agentloop.clock import Clock
from agentloop.sessions.window import Window

_KEPT_SECONDS = 300
_MOST_CHARACTERS = 16_000_000
_CHARACTERS_OF_UPKEEP = 400
_FEWEST_MESSAGES = 8
"""A shorter window costs less to read again than a crowd of them does to keep."""


class RecentWindows:
    """A window from here may be stale. `window_of` checks it against the store."""

    def __init__(self, clock: Clock) -> None:
        self._windows = TTLCache[str, Window](_MOST_CHARACTERS, _KEPT_SECONDS, clock.now, _size)

    def get(self, key: str) -> Window | None:
        return self._windows.get(key)

    def take(self, key: str) -> Window | None:
        return self._windows.pop(key, None)

    def keep(self, window: Window) -> None:
        """Only one that was read in a transaction that has since committed."""
        if len(window.messages) >= _FEWEST_MESSAGES and not window.session.is_temporary:
            with suppress(ValueError):  # It alone is larger than the cache.
                self._windows[window.session.key] = window

    async def tick(self) -> None:
        self._windows.expire()


def _size(window: Window) -> int:
    texts = [each.original if each.tool_calls or each.attachments else each.content for each in window.messages]
    return sum(map(len, texts)) + _CHARACTERS_OF_UPKEEP * len(texts)
