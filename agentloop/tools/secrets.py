"""Keeps configured secrets out of tools' results."""

import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote

from pydantic import BaseModel, SecretStr

from agentloop.config import Config

_MASK = "[secret]"
# Masking anything shorter, such as the `1` of DEBUG=1, would mangle every result.
_SHORTEST = 6
_SECRET_NAME = re.compile("key|token|secret|pass|auth|credential|cookie", re.IGNORECASE)


class Secrets:
    def __init__(self, config: Config) -> None:
        found = {*_within(config), *(value for name, value in os.environ.items() if name.endswith("_API_KEY"))}
        found |= {value.split()[-1] for value in found if value.lower().startswith(("bearer ", "basic "))}
        spellings = {
            form for each in found if len(each) >= _SHORTEST for form in (each, quote(each, ""), json.dumps(each)[1:-1])
        }
        self._longest_first = sorted(spellings, key=len, reverse=True)

    def mask(self, text: str) -> str:
        for secret in self._longest_first:
            text = text.replace(secret, _MASK)
        return text


def _within(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str) and _SECRET_NAME.search(name):
        yield value
    elif isinstance(value, BaseModel):
        for _, inner in value:
            yield from _within(inner)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _within(inner, str(key))
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from _within(inner)
