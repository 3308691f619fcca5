"""Numbered migrations. The store's format version is the number of the last one applied."""

import re
from dataclasses import dataclass
from pathlib import Path

from agentloop.errors import StorageError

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
    never_change: tuple[str, ...]
    """The statements that make `{table}` refuse to change or lose a row."""


def known(version: int, store: str) -> int:
    if version > FORMAT_VERSION:
        raise StorageError(
            f"The store {store} was written by a newer version of agentloop (format {version}; this one reads up to "
            f"{FORMAT_VERSION}). It was not changed. Upgrade agentloop to use it."
        )
    return version


def statements_after(version: int, dialect: Dialect) -> list[str]:
    """The statements that bring `version` up to date."""
    script = re.sub(r"--.*", "", "\n".join(path.read_text(encoding="utf-8") for path in MIGRATIONS[version:]))
    for placeholder in ("serial_key", "byte_string", "stored_by_key"):
        script = script.replace(placeholder.upper(), getattr(dialect, placeholder))
    statements = []
    for statement in filter(str.strip, script.split(";")):
        match statement.split():
            case ["NEVER_CHANGE", table]:
                statements += [each.format(table=table) for each in dialect.never_change]
            case _:
                statements.append(statement)
    return statements
