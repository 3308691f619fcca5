"""Reads a provider's refusal: too long, worth another try, or final."""

import json
import math
import re
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from email.utils import parsedate_to_datetime

from agentloop.errors import ContentRefusedError, ModelError, PromptTooLongError
from agentloop.text import clean, clip

_TOO_LONG = re.compile(
    "context_length_exceeded|maximum context length|prompt is too long|exceed context limit|exceed_context_size_error"
    "|exceeds the maximum number of tokens|longer than the context length|exceeds the (available )?context"
    "|ContextWindowExceeded",
    re.IGNORECASE,
)
_STATED_WINDOW = re.compile(r"(?:context length is|n_ctx\W+|tokens >|tokens allowed \(|\+ \d+ >) ?(\d{3,})")
# "exceeded your current quota" is missing on purpose: Gemini says it of its per-minute limit too.
_SPENT = re.compile(
    r"insufficient_quota|credit_balance_exhausted|(spend|usage)_limit_(exceeded|reached)|PerDay|limit: 0\b"
)
_FILTERED = re.compile("content_filter|content_policy|ContentPolicyViolation|invalid_prompt")
_LITELLM_PREFIX = re.compile(r"^(litellm\.\w+: |\w+(Error|Exception):? (- )?)+")
_RETRY_DELAY = re.compile(r"retryDelay\W+([\d.]+)s")
_KEY_SHAPED = re.compile(r"\b(sk-|gsk_|AIza)[\w*.-]{8,}|(?<=key=)[\w-]{8,}")


class NeedsResponsesError(ModelError):
    """The server takes this request only through OpenAI's Responses API."""


def failure(model: str, status: int | None, body: str, headers: Mapping[str, str], keys: Iterable[str]) -> ModelError:
    """`status` is None where the connection failed, or an error inside a stream carried none."""
    headers = {name.lower(): value for name, value in headers.items()}
    said = _message(body)
    for key in filter(None, keys):
        said = said.replace(key, "[key]")
    said = clip(clean(_KEY_SHAPED.sub("[key]", said)), 120)
    message = f"{model} answered {status}: {said}" if status else f"{model}: {said}"
    if status == 413 or (status != 429 and _TOO_LONG.search(body)):
        stated = _STATED_WINDOW.search(body)
        return PromptTooLongError(message, window=int(stated[1]) if stated else None)
    if status == 400 and _FILTERED.search(body):
        return ContentRefusedError(message, status=status)
    if status in (400, 404) and "v1/responses" in body:
        return NeedsResponsesError(message, status=status)
    if _SPENT.search(body):
        return ModelError(f"{message} (the quota is spent)", status=status)
    if status in (401, 403):
        message += " (check the model's API key)"
    # Groq refuses a malformed call that the model wrote with a 400, and another sample may well be valid.
    retryable = status is None or status in (408, 409, 429) or status >= 500 or "tool_use_failed" in body
    retryable = {"true": True, "false": False}.get(headers.get("x-should-retry", ""), retryable)
    return ModelError(message, status=status, retryable=retryable, retry_after=_retry_after(headers, body))


def _message(body: str) -> str:
    with suppress(ValueError, LookupError, TypeError):
        parsed = json.loads(body)
        error = (parsed[0] if isinstance(parsed, list) else parsed)["error"]
        return error if isinstance(error, str) else str(error["message"])
    return _LITELLM_PREFIX.sub("", " ".join(body.split()))


def _retry_after(headers: Mapping[str, str], body: str) -> float | None:
    delay = _RETRY_DELAY.search(body)
    stated = [(headers.get("retry-after-ms"), 1000), (headers.get("retry-after"), 1), (delay[1] if delay else None, 1)]
    for value, per_second in stated:
        with suppress(ValueError):
            if value and math.isfinite(seconds := float(value) / per_second):
                return max(0, seconds)
    with suppress(ValueError):
        return max(0, parsedate_to_datetime(headers.get("retry-after", "")).timestamp() - time.time())
    return None
