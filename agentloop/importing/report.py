"""What an import did, and what it could not do."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Literal, get_args

from pydantic import ValidationError

Kind = Literal["sessions", "messages", "summaries", "facts", "skills", "schedules", "files"]
KINDS: tuple[Kind, ...] = get_args(Kind)


class NotCarriedError(Exception):
    """One thing cannot be carried, for this reason. The import goes on."""


@dataclass(slots=True)
class ImportReport:
    added: Counter[Kind] = field(default_factory=Counter)
    imported_before: Counter[Kind] = field(default_factory=Counter)
    not_carried: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def leave(self, what: object, why: object) -> None:
        self.not_carried.append(f"{what}: {why}")

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)


def cause(error: Exception) -> str:
    """Without the value at fault, which may be a secret."""
    if isinstance(error, ValidationError):
        first = error.errors()[0]
        place, problem = ".".join(map(str, first["loc"])), first["msg"].removeprefix("Value error, ")
        problem = "this must be a JSON object" if first["type"] == "model_type" else problem
        return f"`{place}`: {problem}" if place else problem
    return str(error)
