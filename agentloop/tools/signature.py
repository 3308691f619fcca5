"""Reads a function's parameters, and what its docstring says of them."""

import inspect
import re
import typing
from collections.abc import Callable
from copy import deepcopy
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from pydantic import BaseModel, ConfigDict, Field, create_model
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema

from agentloop.errors import ConfigError
from agentloop.output import describable
from agentloop.tools.context import Context

_ARGS_SECTION = re.compile(r"^(?:Args|Arguments|Parameters):[ ]*\n(?P<entries>(?:\n*[ ]+\S.*\n?)+)\n*", re.MULTILINE)


def read_docstring(text: str) -> tuple[str, dict[str, str]]:
    """The text without its `Args:`, and what those say of each parameter. A section that cannot be read stays."""
    if not (section := _ARGS_SECTION.search(text)):
        return text, {}
    from docstring_parser import ParseError, google

    try:
        # Only this section is parsed, since the parser drops those that it does not know.
        entries = google.parse(f"\nArgs:\n{section['entries']}").params
    except ParseError:
        return text, {}
    described = {each.arg_name: " ".join(each.description.split()) for each in entries if each.description}
    return (text[: section.start()] + text[section.end() :]).strip(), described


class _Parameter(NamedTuple):
    name: str
    hint: Any
    default: Any


class _WithoutTitles(GenerateJsonSchema):
    """Titles repeat the names, and would be paid for in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def read_signature(name: str, function: Callable[..., Any]) -> tuple[list[str], type[BaseModel], dict[str, Any]]:
    """The names of the parameters that take the context, and a model and a JSON schema of the others."""
    hints = typing.get_type_hints(function, include_extras=True)
    context_parameters, others = [], []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind not in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
            raise ConfigError(f"The tool {name} must take named parameters only, and `{parameter}` is not one.")
        if hints.get(parameter.name) is Context or (parameter.name == "ctx" and "ctx" not in hints):
            context_parameters.append(parameter.name)
        else:
            default = ... if parameter.default is parameter.empty else parameter.default
            others.append(_Parameter(parameter.name, hints.get(parameter.name, Any), default))
    # A program's types may change between two runtimes, as when a schema lists a tenant's cities.
    is_built_in = str(getattr(function, "__module__", "")).startswith("agentloop.")
    model, schema = (_describe_once if is_built_in else _describe)(name, tuple(others))
    return context_parameters, model, deepcopy(schema) if is_built_in else schema


def _describe(name: str, parameters: tuple[_Parameter, ...]) -> tuple[type[BaseModel], dict[str, Any]]:
    made: dict[type, Any] = {}
    fields: dict[str, Any] = {}
    for index, parameter in enumerate(parameters):
        hint: Any = describable(parameter.hint, made)
        default = parameter.default
        if isinstance(default, FieldInfo):
            hint, default = Annotated[hint, default], ...
        # An alias lets a parameter be called `schema`, `json` or `_id`, which pydantic keeps for itself.
        aliased = Annotated[hint, Field(alias=parameter.name)]
        fields[f"argument_{index}"] = aliased if default is ... else (aliased, default)
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    schema = model.model_json_schema(schema_generator=_WithoutTitles)
    del schema["title"]
    return model, schema


_describe_once = lru_cache(_describe)
"""Each profile of each runtime has the built-in tools anew, and to describe them is much of the cost of a start."""
