"""`params` for Anthropic's Messages API. They may be written as for OpenAI, as litellm takes them."""

from typing import Any

from agentloop.config import ModelSettings
from agentloop.providers.catalog import Listing, family_of
from agentloop.providers.params import Params

_SAMPLING = ("temperature", "top_p", "top_k")
_OPENAI_ONLY = ("frequency_penalty", "presence_penalty", "logit_bias", "seed")
_LIMITS = ("max_tokens", "max_completion_tokens")
_KNOWN = {
    *(*_SAMPLING, *_OPENAI_ONLY, *_LIMITS, "stop", "stop_sequences"),
    *("thinking", "reasoning_effort", "output_config", "inference_geo", "extra_headers"),
}
_BUDGETS = {"minimal": 1024, "low": 1024, "medium": 2048, "high": 4096, "xhigh": 8192, "max": 16_384}
_UNLISTED_LIMIT = 128_000
_REPLY_TOKENS = 4096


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
    if sent.get("reasoning_effort") or sent.get("thinking"):
        _set_thinking(params, listing if listing.prices else _unlisted(settings.name))
    sent.pop("reasoning_effort", None)
    _set_limit(params, listing.most_output_tokens)
    thinking = sent.get("thinking") or {}
    if thinking.get("type", "disabled") != "disabled" or not listing.supports.get("sampling_params", True):
        params.leave_out(_SAMPLING)
    elif "temperature" in sent and listing.provider == "anthropic":
        params.leave_out(["top_p"])
    return params


def _unlisted(name: str) -> Listing:
    """Claude 3.7 thinks, though its name fits no family's rule."""
    return Listing(supports={"reasoning": True}) if "claude-3-7" in name else family_of(name)


def _set_limit(params: Params, most: int | None) -> None:
    """Thinking counts against the limit, which must be the larger."""
    sent = params.sent
    budget = (sent.get("thinking") or {}).get("budget_tokens", 0)
    limit = sent.get("max_tokens") or most or (budget + _REPLY_TOKENS if budget else _UNLISTED_LIMIT)
    if budget >= limit:
        limit = min(limit + budget, most or limit + budget)
    if budget >= limit:
        sent["thinking"] = {**sent["thinking"], "budget_tokens": limit - min(_REPLY_TOKENS, limit // 2)}
        params.unsent.append(f"thinking.budget_tokens: {budget}")
    sent["max_tokens"] = limit


def _set_thinking(params: Params, listing: Listing) -> None:
    """Older models take a budget of tokens, and newer ones only an effort."""
    sent, adapts = params.sent, listing.supports.get("adaptive_thinking")
    effort, kind = sent.get("reasoning_effort"), (sent.get("thinking") or {}).get("type")
    if effort and not listing.supports.get("reasoning"):
        params.leave_out(["reasoning_effort"])
        effort = None
    if effort == "xhigh" and adapts and not listing.supports.get("xhigh_reasoning_effort"):
        params.unsent.append("reasoning_effort: xhigh")
        effort = "high"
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


def _think(params: Params, effort: str, adapts: bool | None) -> None:
    thinking: dict[str, Any] = {"type": "enabled", "budget_tokens": _BUDGETS[effort]}
    if adapts:
        thinking = {"type": "adaptive"}
        params.add_under("output_config", {"effort": "low" if effort == "minimal" else effort})
    params.sent["thinking"] = thinking
