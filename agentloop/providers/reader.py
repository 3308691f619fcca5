"""What every reader of a reply does, whatever the provider's format."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from agentloop.errors import ModelError
from agentloop.providers.model import LLMResponse, TextSink
from agentloop.text import clean

Json = Mapping[str, Any]
# More than the 128,000 tokens that the largest models can write.
_MOST_CHARACTERS = 600_000


def endless(model: str, size: str) -> ModelError:
    cause = f"the reply did not end, so it was cut at {size} and discarded"
    return ModelError(f"{model}: {cause}", logged=cause, is_explained=True)


class ReplyReader(ABC):
    format: str
    """Its name, for errors."""
    may_omit_finish_reason = False

    def __init__(self, model: str, on_text: TextSink) -> None:
        self.finish_reason: str | None = None
        self._model = model
        self._on_text = on_text
        self._characters = 0

    @abstractmethod
    def add(self, event: Json) -> None:
        """Take a streamed event, or a whole reply."""

    @abstractmethod
    def response(self) -> LLMResponse: ...

    def error_in(self, event: Json) -> Any:
        """The failure that an event reports in spite of the status 200, if any."""
        return event.get("error")

    @contextmanager
    def as_one_piece(self) -> Iterator[None]:
        """The text of the events that are added within this is shown together, at its end."""
        pieces: list[str] = []
        on_text, self._on_text = self._on_text, pieces.append
        try:
            yield
        finally:
            self._on_text = on_text
            if pieces:
                on_text("".join(pieces))

    def _counted(self, piece: str) -> str:
        self._characters += len(piece)
        if self._characters > _MOST_CHARACTERS:
            raise endless(self._model, f"{_MOST_CHARACTERS:,} characters")
        return piece

    def _show(self, text: str | None) -> None:
        if text:
            self._on_text(clean(text))
