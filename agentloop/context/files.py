"""Chooses the images and PDFs that a request has room for."""

from collections.abc import Sequence

from agentloop.providers.model import IMAGE_TOKENS, PAGE_TOKENS, ModelRequest
from agentloop.sessions.transcript import Message

_MOST_FILES = 20
_MOST_BYTES = 14_000_000  # Under 20 MB once encoded, which the main providers all take.
_MOST_TOKENS = 100 * PAGE_TOKENS


def with_newest_files(request: ModelRequest, source: Sequence[Message], budget: int, most: int | None) -> ModelRequest:
    """They get half of the prompt's `budget` at most."""
    if not (file_ids := request.file_ids):
        return request
    stored = {each.file_id: each for message in source for each in message.attachments}
    count, size, tokens = most or _MOST_FILES, _MOST_BYTES, min(budget // 2, _MOST_TOKENS)
    left_out = set()
    for file in (stored[each] for each in reversed(file_ids)):
        its_size, its_tokens = file.sent_size or 0, file.pages * PAGE_TOKENS or IMAGE_TOKENS
        if count and its_size <= size and its_tokens <= tokens:
            count, size, tokens = count - 1, size - its_size, tokens - its_tokens
        else:
            left_out.add(file.file_id)
    return request.without_files(left_out)
