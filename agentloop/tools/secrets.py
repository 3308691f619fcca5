"""Keeps configured secrets out of tools' results."""

import itertools
import json
import os
import re
from collections.abc import Iterator
from urllib.parse import quote, unquote

from pydantic import BaseModel, SecretStr

from agentloop.config import Config
from agentloop.credentials import credentials_in
from agentloop.text import Verbose
from agentloop.tools.masks import MASK

# Masking anything shorter, such as the `1` of DEBUG=1, would mangle every result.
_SHORTEST = 6
_SECRET_NAME = re.compile(
    "(key|token|secret|pass|password|passwd|auth|authorization|credentials?|cookie)(?![a-z])", re.IGNORECASE
)
_URL_PASSWORD = re.compile(r"://[^/:@\s]*:([^/@\s]+)@")
# The model can do without any part of an error, so these take more for a secret than `credentials_in` does.
_IN_AN_ERROR = (
    # Only after a web address's host are digits and a slash a port, as in https://example.com:8443/@ann.
    Verbose(
        r"""(?! (?: (?<= http ) | (?<= https ) ) :// (?: localhost | [\w-]++ \. [\w.-]++ ) : \d++ / )
        :// [^/:@\s]*+ : (?P<value> \S{1,512} ) @"""
    ),
    Verbose(r"""(?i) \b cookie : [ ]*+ (?P<value> [^\s=]++ = [^\r\n]* )"""),
    Verbose(r":// (?P<value> [^/:@\s]{16,}+ ) @"),
    Verbose(r"""(?i) (?: \b bearer | authorization \W{1,5} (?: basic | token | bot ) ) [ ]+ (?P<value> [^\s'",]+ )"""),
    Verbose(rf"""(?i) [?&] [\w.-]{{0,64}}? (?: {_SECRET_NAME.pattern} | sig | signature ) = (?P<value> [^\s&'"]+ )"""),
    Verbose(
        rf"""(?i) (?: pwd | (?! (?<! [\w-] ) key ) {_SECRET_NAME.pattern} ) (?: = | ['"]:[ ]? )
        (?P<value> '[^']*' | "[^"]*" | [^\s&;,'"]+ )"""
    ),
    Verbose(r"(?s) (?P<value> -----BEGIN [A-Z ]{1,20} PRIVATE[ ]KEY .*? (?: -----END [A-Z ]+ ----- | $ ) )"),
)
_MOST_CREDENTIALS = 100
_ASSIGNMENT = re.compile(r"([\w-]+)=([^&\s]+)")
_PLACEHOLDERS = {"ollama", "unused", "lm-studio", "not-needed"}


class Secrets:
    def __init__(self, config: Config) -> None:
        found = {*_within(config), *(value for name, value in os.environ.items() if name.endswith("_API_KEY"))}
        found |= {value.split()[-1] for value in found if value.lower().startswith(("bearer ", "basic "))}
        self._longest_first: list[str] = []
        self.masked_for: set[str] = set()
        """The sessions for which `mask` has replaced something, until their turns have stored that."""
        self.add(*found - _PLACEHOLDERS)

    def add(self, *found: str) -> None:
        spellings = {
            form for each in found if len(each) >= _SHORTEST for form in (each, quote(each, ""), json.dumps(each)[1:-1])
        }
        self._longest_first = sorted({*self._longest_first, *spellings}, key=len, reverse=True)

    def __bool__(self) -> bool:
        return bool(self._longest_first)

    def mask(self, text: str, session: str | None = None) -> str:
        """`session` is the key of the session whose model will read the text."""
        masked = text
        for secret in self._longest_first:
            masked = masked.replace(secret, MASK)
        if session and masked != text:
            self.masked_for.add(session)
        return masked

    def mask_error(self, text: str, session: str) -> str:
        """Someone else's exception can quote secrets that are in no configuration of ours."""
        if (masked := without_credentials(self.mask(text))) != text:
            self.masked_for.add(session)
        return masked

    def any_lost(self, old: str, new: str) -> bool:
        return any(new.count(secret) < old.count(secret) for secret in self._longest_first)


def without_credentials(error: str) -> str:
    for pattern in _IN_AN_ERROR:
        error = pattern.re.sub(_with_value_masked, error)
    # The mask's own word would be read as a label.
    for value in sorted(credentials_in(error.replace(MASK, "<>"), _MOST_CREDENTIALS), key=len, reverse=True):
        # Some are known by their start alone.
        error = re.sub(rf"{re.escape(value)}(?:\.?[\w-])*", MASK, error)
    return error


def _with_value_masked(found: re.Match[str]) -> str:
    return found.string[found.start() : found.start("value")] + MASK + found.string[found.end("value") : found.end()]


def _within(value: object, name: str = "") -> Iterator[str]:
    if isinstance(value, SecretStr):
        yield value.get_secret_value()
    elif isinstance(value, str):
        yield from [value] if _SECRET_NAME.search(name) else []
        yield from map(unquote, _URL_PASSWORD.findall(value))
        yield from (unquote(text) for key, text in _ASSIGNMENT.findall(value) if _SECRET_NAME.search(key))
    elif isinstance(value, BaseModel):
        for key, inner in value:
            yield from _within(inner, key)
    elif isinstance(value, dict):
        for key, inner in value.items():
            yield from _within(inner, str(key))
    elif isinstance(value, list | tuple):
        # In a command line, a flag names the word after it.
        for before, inner in itertools.pairwise(("", *value)):
            yield from _within(inner, before if isinstance(before, str) and re.fullmatch(r"-[\w-]+", before) else "")
