"""Checks a request against the types of its maker's SDK. Unlike pydantic, this refuses a field that they lack."""

import functools
import types
import typing
from collections.abc import Iterable, Sequence

import typing_extensions


@functools.cache
def _fields(kind):
    return typing_extensions.get_type_hints(kind, include_extras=True)


def type_faults(value, kind, path="body"):
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (typing.Required, typing.NotRequired, typing.Annotated):
        return type_faults(value, arguments[0], path)
    if origin in (typing.Union, types.UnionType):
        return min((type_faults(value, each, path) for each in arguments), key=lambda faults: _distance(faults, path))
    if origin is typing.Literal:
        return [] if value in arguments else [f"{path}: {value!r} is not allowed"]
    if typing_extensions.is_typeddict(kind) and isinstance(value, dict):
        fields = _fields(kind)
        required = {name for name, each in fields.items() if typing.get_origin(each) is typing.Required}
        faults = [f"{path}.{name}: Field required" for name in required - value.keys()]
        faults += [f"{path}.{name}: Extra inputs are not permitted" for name in value.keys() - fields.keys()]
        for name in value.keys() & fields.keys():
            faults += type_faults(value[name], fields[name], f"{path}.{name}")
        return faults
    if origin in (list, Iterable, Sequence) and isinstance(value, list):
        return [fault for at, each in enumerate(value) for fault in type_faults(each, arguments[0], f"{path}.{at}")]
    plain = {float: (int, float), typing.Any: object}.get(kind, origin or kind)
    is_container = typing_extensions.is_typeddict(kind) or origin in (Iterable, Sequence)
    return [] if not is_container and isinstance(value, plain) else [f"{path}: not of the right type"]


def _distance(faults, path):
    """Of a union's members, the nearest gives the most useful faults."""
    return 100 * sum(fault.startswith((f"{path}:", f"{path}.type:")) for fault in faults) + len(faults)


def messages_faults(body):
    from anthropic.types.message_create_params import MessageCreateParams

    # The SDK has dropped these with the newest models. Older ones still take them.
    return type_faults({key: body[key] for key in body.keys() - {"temperature", "top_p", "top_k"}}, MessageCreateParams)


def responses_faults(body):
    from openai.types.responses.response_create_params import ResponseCreateParams

    return type_faults(body | {"input": [*map(_filled_in, body["input"])]}, ResponseCreateParams)


def _filled_in(item):
    """The API takes an earlier reply without its id, as litellm sends it. The SDK has no type for that."""
    if item.get("role") != "assistant" or "id" in item or isinstance(item["content"], str):
        return item
    return item | {
        "id": "",
        "status": "completed",
        "content": [{"annotations": [], **part} for part in item["content"]],
    }


def chat_faults(body):
    from openai.types.chat.completion_create_params import CompletionCreateParams

    return type_faults(body, CompletionCreateParams)
