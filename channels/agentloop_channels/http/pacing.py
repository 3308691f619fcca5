"""Slows down callers who are refused in a loop. However cheap a refusal is, such a loop would take all the time."""

from collections import Counter

_PROMPT_IN_A_SECOND = 20
_PAUSE_SECONDS = 0.5


class RefusalPacing:
    def __init__(self) -> None:
        self._second = 0
        self._refusals: Counter[str] = Counter()

    def pause_before(self, code: str, now: float) -> float:
        if int(now) != self._second:
            self._second, self._refusals = int(now), Counter()
        self._refusals[code] += 1
        return _PAUSE_SECONDS if self._refusals[code] > _PROMPT_IN_A_SECOND else 0
