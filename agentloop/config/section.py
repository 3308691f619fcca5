"""What every section of the configuration shares: how keys are spelt, and the types of their values."""

import re
from enum import Enum
from pathlib import Path
from types import UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    AliasChoices,
    AliasGenerator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    model_validator,
)
from pydantic.alias_generators import to_camel


def _spellings(name: str) -> AliasChoices:
    return AliasChoices(name, to_camel(name), name.replace("_", "-"))


def _as_key(value: object) -> object:
    if not isinstance(value, str | int) or isinstance(value, bool):
        return value
    key = str(value).strip()
    if not (key.isascii() and key.isprintable()):
        raise ValueError("a key may hold only printable ASCII characters")
    return key or None


def _not_true(value: object) -> object:
    if value is True:
        raise ValueError("this needs a number")
    return value


def is_off(value: object) -> bool:
    """YAML reads a bare `off` as false."""
    return value is False or (isinstance(value, str) and value.lower() == "off")


def _as_choice(value: object, kind: Any) -> object:
    """`value`, with each word that is one of the choices of the type `kind` spelt as that choice is."""
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is Literal or (isinstance(kind, type) and issubclass(kind, Enum)):
        choices = arguments or [each.value for each in kind]
        if isinstance(value, str) and value not in choices:
            return next((each for each in choices if isinstance(each, str) and each.lower() == value.lower()), value)
    elif origin in (Annotated, Union, UnionType):
        for inner in arguments:
            value = _as_choice(value, inner)
    elif isinstance(value, dict) and len(arguments) == 2:
        return {key: _as_choice(inner, arguments[1]) for key, inner in value.items()}
    elif isinstance(value, list | tuple) and origin in (list, tuple, set, frozenset) and arguments:
        return [_as_choice(inner, arguments[0]) for inner in value]
    return value


def _web_address(value: str) -> str:
    parts = urlsplit(value)
    if parts.scheme not in ("http", "https") or not parts.hostname or parts.port == 0:
        raise ValueError("this needs an address that starts with http:// or https://")
    return value


def _database_url(value: str) -> str:
    if not value.strip().startswith(("postgresql://", "postgres://")):
        raise ValueError("this needs an address that starts with postgresql://. Leave it out to use SQLite")
    if value.count("@") > ("@" in re.split("[/?#]", value.partition("//")[2])[0]):
        raise ValueError("write any @, /, ? or # in the user or the password as %40, %2F, %3F or %23")
    return value.strip()


DatabaseUrl = Annotated[str, AfterValidator(_database_url)]
Key = Annotated[SecretStr | None, BeforeValidator(_as_key)]
Token = Annotated[SecretStr, BeforeValidator(_as_key)]
WebAddress = Annotated[str, AfterValidator(_web_address)]
Count = Annotated[int, Field(ge=0), BeforeValidator(_not_true)]
Limit = Annotated[int, Field(ge=1), BeforeValidator(_not_true)]
Span = Annotated[float, Field(ge=0), BeforeValidator(_not_true)]
Wait = Annotated[Span, Field(gt=0)]
Location = Annotated[Path, AfterValidator(Path.expanduser)]


class Section(BaseModel):
    """A mapping in the configuration.

    Unknown keys are faults, a key with no value has its default, and letter case does not matter in a choice.
    """

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        hide_input_in_errors=True,
        alias_generator=AliasGenerator(validation_alias=_spellings),
    )

    @model_validator(mode="before")
    @classmethod
    def _without_blanks(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {spelling for name in cls.model_fields for spelling in _spellings(name).choices}
        return {key: value for key, value in data.items() if value is not None or key not in known}

    @model_validator(mode="before")
    @classmethod
    def _any_case(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        kinds = {key: info.annotation for name, info in cls.model_fields.items() for key in _spellings(name).choices}
        return {key: _as_choice(value, kinds.get(key)) for key, value in data.items()}
