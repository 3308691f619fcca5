"""Signed reasoning is bound to all that came before it, so it goes back only while that is unchanged."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace

from agentloop.providers.model import ChatMessage, ModelRequest


def fingerprint(request: ModelRequest) -> str:
    *_, (_, whole) = _walk(request)
    return whole


def without_stale_signatures(request: ModelRequest) -> ModelRequest:
    if not any(message.state and message.state.signed for message in request.messages):
        return request
    return replace(request, messages=[message for message, _ in _walk(request)])


def _walk(request: ModelRequest) -> Iterator[tuple[ChatMessage, str]]:
    """Each message as it may be sent, with the fingerprint of the request up to its end."""
    # litellm makes up a tool for a history that has calls when none is offered, and that changes the prefix too.
    tools = tuple(request.tools) or any(message.tool_calls for message in request.messages)
    so_far = hashlib.sha256(ascii(tools).encode())
    for message in request.messages:
        if message.state and message.state.signed and message.state.prefix != so_far.hexdigest():
            message = replace(message, state=replace(message.state, signed={}))
        calls = [(call.id, call.name, call.arguments) for call in message.tool_calls]
        signed = bool(message.state and message.state.signed)
        so_far.update(ascii((message.role, message.content, calls, signed)).encode())
        yield message, so_far.hexdigest()
