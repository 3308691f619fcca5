"""Asks the helper model for summaries. It never raises for the helper: an excerpt stands in instead."""

from collections.abc import Sequence

from loguru import logger

from agentloop.clock import Clock
from agentloop.compaction.wording import NOTHING, as_line, excerpt, is_nothing, summary_request
from agentloop.errors import ModelError, PromptTooLongError
from agentloop.logs import describe
from agentloop.providers.chain import Listener, ModelChain
from agentloop.providers.model import Usage
from agentloop.sessions.session import Session
from agentloop.sessions.summaries import Summary
from agentloop.sessions.transcript import Message
from agentloop.sessions.usage import ModelCall
from agentloop.text import clip, estimate_tokens, split

MAX_ATTEMPTS = 10
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 6 * 3600
_LARGEST_PIECE_TOKENS = 24_000
_TINY_PIECE_TOKENS = 800  # What a small model on a CPU reads and answers well within the timeout.
_SMALLEST_PIECE_TOKENS = 128


class Summariser:
    """One sitting of the helper, for one session. `limit` is the size of the session's digest, in tokens."""

    def __init__(self, helper: ModelChain, session: Session, limit: int, clock: Clock, timeout: float) -> None:
        self._helper = helper
        self._session = session
        self.limit = limit
        self._clock = clock
        self._timeout = timeout
        self._piece_cap = _TINY_PIECE_TOKENS if helper.first.is_tiny else _LARGEST_PIECE_TOKENS
        self.calls: list[ModelCall] = []

    @property
    def piece_tokens(self) -> int:
        room = self._helper.prompt_budget - summary_request("", self.limit).tokens
        return max(_SMALLEST_PIECE_TOKENS, min(room, self._piece_cap))

    async def cover(self, messages: Sequence[Message], attempts: int = 0) -> list[Summary]:
        """Summaries that cover every message once. After a failure, one excerpt covers all the rest."""
        lines = [as_line(message, timestamps=not self._helper.first.is_tiny) for message in messages]
        covered: list[Summary] = []
        start = 0
        while start < len(messages):
            end = self._end_of_piece(lines, start)
            try:
                text = await self._summarise("\n".join(lines[start:end]), attempts)
            except Exception as error:
                if isinstance(error, PromptTooLongError) and self._piece_cap >= _SMALLEST_PIECE_TOKENS:
                    continue
                return [*covered, self._stand_in(messages[start:], attempts + 1, error)]
            covered.append(self._summary(messages[start:end], text))
            start, attempts = end, 0
        return covered

    async def shorten(self, texts: Sequence[str]) -> str | None:
        """One text for several summaries, or None where the helper gave nothing shorter."""
        joined = "\n".join(texts)
        try:
            text = await self._summarise(joined, attempts=0)
        except Exception as error:
            logger.warning("The digest of {!r} was not rolled up: {}", self._session.key, describe(error))
            return None
        return text if text and text != NOTHING and len(text) < len(joined) else None

    def _end_of_piece(self, lines: Sequence[str], start: int) -> int:
        room = self.piece_tokens
        for end in range(start, len(lines)):
            room -= estimate_tokens(lines[end]) + 1
            if room < 0:
                return max(end, start + 1)
        return len(lines)

    async def _summarise(self, text: str, attempts: int) -> str | None:
        """None where the answer is no summary: an echo, cut off, or no shorter than what the helper was given."""
        answers = []
        for part in split(text, self.piece_tokens):
            request = summary_request(part, self.limit)
            response = None
            try:
                with self._clock.move_on_after(self._timeout * min(2**attempts, 8)):
                    response = await self._helper.complete(request, Listener(self._record))
            except PromptTooLongError:
                self._piece_cap = min(self._piece_cap, estimate_tokens(part)) // 2
                raise
            if response is None or not (answer := response.content.strip()):
                raise ModelError("The helper model gave no text in time.", status=408)
            echoed = part.strip() and part in answer
            if echoed or response.finish_reason == "length" or len(answer) >= len(request.messages[-1].content):
                return None
            if not is_nothing(answer):
                answers.append(answer)
        return clip("\n".join(answers), self.limit) or NOTHING

    def _summary(self, messages: Sequence[Message], text: str | None) -> Summary:
        first_id, last_id = messages[0].id, messages[-1].id
        if text is None:
            return Summary("excerpt", first_id, last_id, excerpt(messages, self.limit // 2))
        return (
            Summary("nothing", first_id, last_id, "")
            if text == NOTHING
            else Summary("summary", first_id, last_id, text)
        )

    def _stand_in(self, messages: Sequence[Message], attempts: int, error: Exception) -> Summary:
        logger.warning("The summary of {!r} failed, and an excerpt stands in: {}", self._session.key, describe(error))
        wait = min(_FIRST_RETRY_SECONDS * 3 ** (attempts - 1), _LONGEST_RETRY_SECONDS)
        retry_at = self._clock.now() + wait if attempts < MAX_ATTEMPTS else None
        text = excerpt(messages, self.limit // 2)
        return Summary("excerpt", messages[0].id, messages[-1].id, text, attempts, retry_at)

    def _record(self, model: str, usage: Usage) -> None:
        self.calls.append(
            ModelCall(self._clock.now(), self._session.key, self._session.person, "summary", model, usage)
        )
