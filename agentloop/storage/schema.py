"""Numbered migrations. The store's format version is the number of the last one applied."""

import re
from dataclasses import asdict, dataclass
from pathlib import Path

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
FORMAT_VERSION = len(MIGRATIONS)


@dataclass(frozen=True, slots=True)
class Dialect:
    """A database's words for the placeholders in migrations, which are these names in capitals."""

    serial_key: str
    """The type for ids that are never reused."""
    byte_string: str
    stored_by_key: str
    """The table option, if there is one, that keeps rows inside the primary key's index."""


def statements_after(version: int, dialect: Dialect) -> list[str]:
    """The statements that bring `version` up to date."""
    script = re.sub(r"--.*", "", "\n".join(path.read_text(encoding="utf-8") for path in MIGRATIONS[version:]))
    for placeholder, words in asdict(dialect).items():
        script = script.replace(placeholder.upper(), words)
    return [statement for statement in script.split(";") if statement.strip()]
