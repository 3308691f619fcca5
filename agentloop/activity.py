"""The log's line for each turn and for refusals. Neither holds anybody's words."""

import asyncio
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus

from loguru import logger

from agentloop.clock import Clock
from agentloop.errors import MessageRefusedError, NotRunningError, StorageError
from agentloop.metrics import Metrics

_QUIET_SECONDS = 60


class ActivityLog:
    def __init__(self, metrics: Metrics, clock: Clock, *, is_wanted: bool) -> None:
        """loguru's default sink prints all but `trace`, so a program that has not asked gets these at that level."""
        self.metrics = metrics
        self._clock = clock
        self._level = "INFO" if is_wanted else "TRACE"
        self._quiet_until: dict[str, float] = {}
        self._unlogged: Counter[str] = Counter()

    def turn_ended(self, session: str, outcome: str, seconds: float, tokens_in: int, tokens_out: int) -> None:
        self.metrics.turn_ended(outcome, seconds)
        line = "A turn of {!r} ended as {} after {:.2f} s, with {} tokens in and {} out"
        # The caller has just been woken with its reply, and goes first. loguru names a line after its caller.
        values = (session, outcome, seconds, tokens_in, tokens_out)
        asyncio.get_running_loop().call_soon(lambda: logger.log(self._level, line, *values))

    @contextmanager
    def noting_refusals(self, channel: str) -> Iterator[None]:
        try:
            yield
        except (MessageRefusedError, NotRunningError, StorageError) as error:
            self.refused(channel, type(error).__name__)  # A guard's own words may quote the message.
            raise

    def refused(self, channel: str, reason: str) -> None:
        self.metrics.count("refusals", channel, reason)
        self._log_refusal(f"a message on {channel!r}", reason)

    def request_answered(self, route: str, status: int) -> None:
        self.metrics.count("http_requests", route, str(status))
        if HTTPStatus.BAD_REQUEST <= status < HTTPStatus.TOO_MANY_REQUESTS:
            self._log_refusal(f"a request for {route}", f"HTTP {status}")

    def _log_refusal(self, what: str, reason: str) -> None:
        """Once a minute for each reason, so that a flood does not fill the disk."""
        if self._clock.is_before(self._quiet_until.get(reason, 0), _QUIET_SECONDS):
            self._unlogged[reason] += 1
            return
        self._quiet_until[reason] = self._clock.now() + _QUIET_SECONDS
        more = f" (and {count} more since the last such line)" if (count := self._unlogged.pop(reason, 0)) else ""
        logger.log(self._level, "Refused {}: {}{}", what, reason, more)
