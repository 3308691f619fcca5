"""Which model names take the light path, and where their requests go."""

import os
from dataclasses import dataclass, field

from agentloop.config import ModelSettings
from agentloop.errors import ConfigError
from agentloop.providers.catalog import look_up

_BASES = {
    "openai": "https://api.openai.com/v1",
    "deepseek": "https://api.deepseek.com",
    "groq": "https://api.groq.com/openai/v1",
    "openrouter": "https://openrouter.ai/api/v1",
    "hosted_vllm": None,
    "lm_studio": None,
}


@dataclass(frozen=True, slots=True)
class Endpoint:
    base: str
    model: str
    key: str = field(repr=False)


def light_endpoint(settings: ModelSettings) -> Endpoint | None:
    """None where the model needs litellm. The environment is read only for the provider that is named."""
    listing = look_up(settings.name)
    provider = settings.provider or listing.provider or ("openai" if settings.api_base else "")
    if settings.client == "litellm" or provider not in _BASES or not listing.chat_completions:
        return None
    model = settings.name.removeprefix(f"{provider}/")
    if model.startswith("responses/"):
        return None
    prefix = provider.upper()
    chosen_base = settings.api_base or os.environ.get(f"{prefix}_BASE_URL") or os.environ.get(f"{prefix}_API_BASE")
    base = chosen_base or _BASES[provider]
    if not base:
        raise ConfigError(f"{settings.name} needs an address: set `api_base` for the model.")
    key = settings.api_key.get_secret_value() if settings.api_key else ""
    if not key and (settings.provider or listing.provider):
        key = os.environ.get(f"{prefix}_API_KEY", "").strip()
    if not key and not chosen_base:
        raise ConfigError(f"{settings.name} needs a key: set {prefix}_API_KEY, or `api_key` for the model.")
    return Endpoint(base, model, key)
