"""Checks values against a section, and words what is wrong with them."""

import difflib
import typing
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic.alias_generators import to_snake
from pydantic_core import ErrorDetails

from agentloop.config.document import ConfigDocument, KeyPath
from agentloop.config.section import Section
from agentloop.errors import ConfigError

S = TypeVar("S", bound=Section)
_WORDING = {
    "missing": "this key is required",
    "model_type": "this needs `key: value` lines under it",
    "dict_type": "this needs `key: value` lines under it",
    "tuple_type": "this needs a list",
    "path_type": "this needs a path",
}


def checked(section: type[S], data: object, document: ConfigDocument, at: KeyPath = ()) -> S:
    try:
        return section.model_validate(data)
    except ValidationError as error:
        faults = [document.fault((*at, *each["loc"]), _problem(section, each)) for each in error.errors()]
        raise ConfigError("\n".join(map(str, faults))) from None


def nearest(word: str, choices: Iterable[str]) -> str | None:
    return next(iter(difflib.get_close_matches(to_snake(word), list(choices), n=1, cutoff=0)), None)


def _problem(root: type[Section], error: ErrorDetails) -> str:
    if error["type"] != "extra_forbidden":
        message = error["msg"].removeprefix("Value error, ").replace("Input should", "this should")
        return _WORDING.get(error["type"], message)
    *parents, key = (to_snake(part) for part in error["loc"] if isinstance(part, str))
    section = root
    for parent in parents:
        if parent in section.model_fields:  # Otherwise it is a name of the user's, such as an MCP server's.
            section = next(_sections_in(section.model_fields[parent].annotation), section)
    if key in section.model_fields:
        return f"unknown spelling, or a second one, of `{key}`"
    if not section.model_fields:
        return "unknown key: this takes no settings"
    elsewhere = [path for path in _all_keys(root) if path.rpartition(".")[2] == key]
    return f"unknown key. Did you mean `{elsewhere[0] if elsewhere else nearest(key, section.model_fields)}`?"


def _sections_in(annotation: Any) -> Iterator[type[Section]]:
    if isinstance(annotation, type) and issubclass(annotation, Section):
        yield annotation
    for argument in typing.get_args(annotation):
        yield from _sections_in(argument)


def _all_keys(section: type[Section]) -> Iterator[str]:
    yield from section.model_fields
    for name, info in section.model_fields.items():
        for inner in _sections_in(info.annotation):
            yield from (f"{name}.{key}" for key in inner.model_fields)
