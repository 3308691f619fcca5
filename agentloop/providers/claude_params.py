"""`params` for Anthropic's Messages API. They may be written as for OpenAI, as litellm takes them."""

from typing import Any

from agentloop.config import ModelSettings
from agentloop.providers.catalog import Listing
from agentloop.providers.params import Params

_SAMPLING = ("temperature", "top_p", "top_k")
_OPENAI_ONLY = ("frequency_penalty", "presence_penalty", "logit_bias", "seed")
_LIMITS = ("max_tokens", "max_completion_tokens")
_KNOWN = {
    *(*_SAMPLING, *_OPENAI_ONLY, *_LIMITS, "stop", "stop_sequences"),
    *("thinking", "reasoning_effort", "output_config", "inference_geo", "extra_headers"),
}
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}
_UNLISTED_REPLY_TOKENS = 4096


def are_known(settings: ModelSettings) -> bool:
    """Whether the light client knows all of them. litellm knows more, and the beta headers that they need."""
    thinking, effort = settings.params.get("thinking") or {}, settings.params.get("reasoning_effort") or "none"
    if not isinstance(thinking, dict) or thinking.keys() - {"type", "budget_tokens", "display"}:
        return False
    limits = [thinking.get("budget_tokens", 0), *(settings.params.get(name, 0) for name in _LIMITS)]
    are_numbers = all(isinstance(limit, int) for limit in limits)
    return settings.params.keys() <= _KNOWN and are_numbers and effort in (*_BUDGETS, "none")


def for_claude(settings: ModelSettings, listing: Listing) -> Params:
    params = Params(settings)
    sent = params.sent
    params.rename("max_completion_tokens", "max_tokens")
    params.rename("stop", "stop_sequences")
    if isinstance(stop := sent.get("stop_sequences"), str):
        sent["stop_sequences"] = [stop]
    params.leave_out(_OPENAI_ONLY)
    _set_thinking(params, listing)
    thinking = sent.get("thinking") or {}
    budget = thinking.get("budget_tokens", 0)
    sent["max_tokens"] = sent.get("max_tokens") or listing.most_output_tokens or _UNLISTED_REPLY_TOKENS + budget
    if budget >= sent["max_tokens"]:
        sent["max_tokens"] += budget  # Thinking counts against the limit, which must be the larger.
    if thinking.get("type", "disabled") != "disabled" or not listing.supports.get("sampling_params", True):
        params.leave_out(_SAMPLING)
    elif "temperature" in sent and listing.provider == "anthropic":
        params.leave_out(["top_p"])
    return params


def _set_thinking(params: Params, listing: Listing) -> None:
    """Older models take a budget of tokens, and newer ones only an effort."""
    sent, adapts = params.sent, listing.supports.get("adaptive_thinking")
    effort, kind = sent.get("reasoning_effort"), (sent.get("thinking") or {}).get("type")
    if effort == "none" or kind == "disabled":
        if listing.always_thinks:
            params.leave_out(("reasoning_effort", "thinking"))
        else:
            sent["thinking"] = {"type": "disabled"}
    elif kind == "enabled" and adapts and not listing.supports.get("legacy_thinking"):
        budget = sent["thinking"].get("budget_tokens", 0)
        _think(params, effort or next((name for name in ("low", "medium") if budget <= _BUDGETS[name]), "high"), adapts)
    elif kind == "adaptive" and listing.prices and not adapts:
        _think(params, effort or "medium", adapts)
    elif effort and (adapts or not kind):
        _think(params, effort, adapts)
    elif effort:
        params.leave_out(["reasoning_effort"])
    sent.pop("reasoning_effort", None)


def _think(params: Params, effort: str, adapts: bool | None) -> None:
    thinking: dict[str, Any] = {"type": "enabled", "budget_tokens": _BUDGETS[effort]}
    if adapts:
        thinking = {"type": "adaptive"}
        params.add_under("output_config", {"effort": "low" if effort == "minimal" else effort})
    params.sent["thinking"] = thinking
