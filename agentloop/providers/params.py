"""A model's `params`, as one API takes them."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentloop.config import ModelSettings
from agentloop.errors import ConfigError


class Params:
    def __init__(self, settings: ModelSettings) -> None:
        self._model = settings.name
        self.sent = dict(settings.params)
        self.unsent: list[str] = []
        self.headers = {str(name): str(value) for name, value in self.under("extra_headers").items()}
        self.sent.pop("extra_headers", None)

    def under(self, name: str) -> Mapping[str, Any]:
        if not isinstance(fields := self.sent.get(name) or {}, Mapping):
            raise ConfigError(f"`params.{name}` of {self._model} must be a mapping of names to values.")
        return fields

    def leave_out(self, names: Iterable[str]) -> None:
        self.unsent += [name for name in names if self.sent.pop(name, None) is not None]

    def rename(self, old: str, new: str) -> None:
        if (value := self.sent.pop(old, None)) is not None:
            self.sent.setdefault(new, value)

    def add_under(self, name: str, fields: Mapping[str, Any]) -> None:
        self.sent[name] = {**fields, **self.under(name)}
