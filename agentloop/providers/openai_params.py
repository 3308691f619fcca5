"""`params` for OpenAI's two APIs, and what a model's name tells about them."""

import re

from agentloop.config import ModelSettings
from agentloop.providers.catalog import Listing
from agentloop.providers.params import Params

_SAMPLING = ("temperature", "top_p", "logprobs", "top_logprobs")
_CHAT_ONLY = ("frequency_penalty", "presence_penalty", "logit_bias", "stop", "seed", "n", "logprobs")
RESPONSES_PARAMS = {
    *(*_SAMPLING, *_CHAT_ONLY, "max_tokens", "max_completion_tokens", "max_output_tokens", "extra_headers"),
    *("reasoning", "reasoning_effort", "text", "verbosity", "response_format", "tool_choice", "parallel_tool_calls"),
    *("store", "include", "metadata", "service_tier", "truncation", "user", "safety_identifier"),
    *("prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
}
_REASONING_MODEL = re.compile(r"(?:openai/)?(?:responses/)?(?:o\d|gpt-([5-9])(?:\.(\d+))?)(?!\w|.*-chat)")


def is_reasoning_model(settings: ModelSettings) -> bool:
    return bool(_REASONING_MODEL.match(settings.name))


def needs_responses(settings: ModelSettings) -> bool:
    """Chat completions refuses tools with reasoning: from GPT-5.4 if that is asked for, and from GPT-5.6 by default."""
    match = _REASONING_MODEL.match(settings.name)
    version = (int(match[1] or 0), int(match[2] or 0)) if match else (0, 0)
    effort = settings.params.get("reasoning_effort")
    return effort != "none" and version >= ((5, 4) if effort else (5, 6))


def for_chat(settings: ModelSettings, listing: Listing) -> Params:
    params = Params(settings)
    if is_reasoning_model(settings):
        params.rename("max_tokens", "max_completion_tokens")
        params.leave_out(("frequency_penalty", "presence_penalty", "logit_bias", "stop"))
        if params.sent.get("reasoning_effort", listing.default_effort) != "none":
            params.leave_out(_SAMPLING)
    return params


def for_responses(settings: ModelSettings, listing: Listing) -> Params:
    params = Params(settings)
    sent = params.sent
    params.rename("max_completion_tokens", "max_output_tokens")
    params.rename("max_tokens", "max_output_tokens")
    params.leave_out(_CHAT_ONLY)
    if effort := sent.pop("reasoning_effort", None):
        params.add_under("reasoning", effort if isinstance(effort, dict) else {"effort": effort})
    if verbosity := sent.pop("verbosity", None):
        params.add_under("text", {"verbosity": verbosity})
    if isinstance(shape := sent.pop("response_format", None), dict):
        params.add_under("text", {"format": {"type": shape.get("type"), **shape.get("json_schema", {})}})
    if isinstance(choice := sent.get("tool_choice"), dict) and "function" in choice:
        sent["tool_choice"] = {"type": "function", **choice["function"]}
    if listing.may_reason and params.under("reasoning").get("effort", listing.default_effort) != "none":
        params.leave_out(_SAMPLING)
    return params
