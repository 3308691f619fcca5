"""What the clients of hosted models share."""

from agentloop.config import ModelSettings
from agentloop.providers.catalog import look_up
from agentloop.providers.model import Model, Usage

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

    def priced(self, usage: Usage) -> Usage:
        return self.listing.priced(usage)
