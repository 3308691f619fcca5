"""A model's `params`, as one API takes them."""

from collections.abc import Iterable, Mapping
from typing import Any

from agentloop.config import ModelSettings


class Params:
    def __init__(self, settings: ModelSettings) -> None:
        self.sent: dict[str, Any] = {key: value for key, value in settings.params.items() if key != "extra_headers"}
        self.unsent: list[str] = []

    def leave_out(self, names: Iterable[str]) -> None:
        self.unsent += [name for name in names if self.sent.pop(name, None) is not None]

    def rename(self, old: str, new: str) -> None:
        if (value := self.sent.pop(old, None)) is not None:
            self.sent.setdefault(new, value)

    def add_under(self, name: str, fields: Mapping[str, Any]) -> None:
        self.sent[name] = {**fields, **self.sent.get(name, {})}
