"""A chat completion request, as a message for the bus."""

import hashlib
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from agentloop import InboundMessage, Message, Role
from agentloop.platform import ANONYMOUS, check_history_length, message_from_json
from agentloop_channels.http.refusals import RefusedRequest, bad_request

CHANNEL = "http"
_LONGEST_ID = 256


@dataclass(frozen=True, slots=True)
class ChatRequest:
    message: InboundMessage
    stream: bool
    include_usage: bool


def read_request(
    data: bytes, headers: Mapping[str, str], role: Role, profiles: Callable[[Role], Sequence[str]]
) -> ChatRequest:
    try:
        body = json.loads(data.decode(json.detect_encoding(data), "replace"))
    except (ValueError, RecursionError) as error:
        raise bad_request(f"The body is not valid JSON: {error}") from None
    if not isinstance(body, dict):
        raise bad_request("The body must be a JSON object.")
    if not isinstance(body.get("stream"), bool | None):
        raise bad_request("`stream` must be true or false.")
    if body.get("n") not in (None, 1):
        raise bad_request("`n` must be 1.")
    options = body.get("stream_options")
    include_usage = isinstance(options, dict) and options.get("include_usage") is True
    carried = {name: headers[name] for name in ("traceparent", "tracestate") if name in headers}
    profile = _profile(body, profiles(role), profiles("owner"))
    message = replace(_message(body, headers, role), carried=carried, profile=profile)
    return ChatRequest(message, bool(body.get("stream")), include_usage)


def read_id(name: str, value: object) -> str | None:
    if value is None:
        return None
    if isinstance(value, bool) or not isinstance(value, str | int) or not 0 < len(str(value)) <= _LONGEST_ID:
        raise bad_request(f"{name} must be a string of 1 to {_LONGEST_ID} characters.")
    return str(value)


def _profile(body: Mapping[str, Any], allowed: Sequence[str], known: Sequence[str]) -> str | None:
    """Clients must send a `model`, so one that names no profile is passed over."""
    is_explicit = bool(known) and body.get("profile") is not None
    wanted = body.get("profile" if is_explicit else "model")
    if wanted in allowed:
        return str(wanted)
    if wanted in known:
        raise RefusedRequest(403, "profile_not_allowed", f"The profile {wanted} is not for members.")
    if is_explicit:
        raise bad_request(f"`profile` names no profile. You can choose: {', '.join(allowed) or 'none'}.")
    return None


def _message(body: Mapping[str, Any], headers: Mapping[str, str], role: Role) -> InboundMessage:
    records = body.get("messages")
    if not isinstance(records, list) or not records:
        raise bad_request("`messages` must be a list with at least one message.")
    in_body = read_id("`session_id`", body.get("session_id", body.get("sessionId")))
    in_header = read_id("X-Session-Id", headers.get("X-Session-Id"))
    if in_body and in_header and in_body != in_header:
        raise bad_request("`session_id` and X-Session-Id name different sessions.")
    user = read_id("`user`", body.get("user") or None)
    key = read_id("Idempotency-Key", headers.get("Idempotency-Key") or None)
    if session := in_body or in_header:
        from_user = [
            index for index, each in enumerate(records) if isinstance(each, dict) and each.get("role") == "user"
        ]
        if not from_user:
            raise bad_request("`messages` has no user message.")
        content = _parsed(records, from_user[-1]).content
        return InboundMessage(CHANNEL, user or session, session, content, message_id=key, role=role)
    calls = (each.get("tool_calls") for each in records if isinstance(each, dict))
    check_history_length(len(records) - 1 + sum(len(each) for each in calls if isinstance(each, list)))
    *history, last = (_parsed(records, index) for index in range(len(records)))
    if last.role != "user":
        raise bad_request("The last of `messages` must be the user's.")
    named = user or read_id("`safety_identifier`", body.get("safety_identifier") or None)
    # A repeat must find the same temporary session.
    name = hashlib.sha256(json.dumps([named, key]).encode()).hexdigest()[:32] if key else uuid.uuid4().hex
    chat = f"once-{name}"
    return InboundMessage(
        CHANNEL,
        named or ANONYMOUS + name,
        chat,
        last.content,
        message_id=key,
        role=role,
        history=history,
        default_limits=user is not None,
    )


def _parsed(records: list[Any], index: int) -> Message:
    try:
        message = message_from_json(records[index])
    except ValueError as error:
        raise bad_request(f"messages[{index}]: {error}.") from None
    return replace(message, automatic=False) if message.is_from_staff else message  # No client speaks for staff.
