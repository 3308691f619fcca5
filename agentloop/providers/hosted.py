"""What the clients of hosted models share."""

from abc import abstractmethod

from agentloop.config import ModelSettings
from agentloop.providers.catalog import look_up
from agentloop.providers.failures import NeedsResponsesError
from agentloop.providers.model import LLMResponse, Model, ModelRequest, TextSink, Usage

# Ollama drops what does not fit without a word, and this is its default on most machines.
_OLLAMA_WINDOW = 4096


class HostedModel(Model):
    def __init__(self, settings: ModelSettings) -> None:
        self.settings = settings
        self.listing = look_up(settings.name)
        self.name = settings.name
        self.retries = settings.retries
        self.timeout_seconds = settings.timeout_seconds
        self.has_vision = self.listing.has_vision if settings.vision is None else settings.vision
        is_ollama = settings.provider.startswith("ollama") or ":11434" in (settings.api_base or "")
        listed = settings.params.get("num_ctx", _OLLAMA_WINDOW) if is_ollama else self.listing.context_window
        self.context_window = settings.context_window or listed
        self._bridge: Model | None = None

    async def complete(self, request: ModelRequest, on_text: TextSink) -> LLMResponse:
        # The refusal decides, not the name: an alias or a new model may need Responses, and a gateway may lack it.
        if self._bridge is None:
            try:
                return await self._chat(request, on_text)
            except NeedsResponsesError:
                if self.settings.provider not in ("", "openai", "azure"):
                    raise
                self._bridge = self._through_responses()
        return await self._bridge.complete(request, on_text)

    @abstractmethod
    async def _chat(self, request: ModelRequest, on_text: TextSink) -> LLMResponse: ...

    @abstractmethod
    def _through_responses(self) -> Model:
        """The same model, address and key, on OpenAI's Responses API."""

    def priced(self, usage: Usage) -> Usage:
        return self.listing.priced(usage)
