"""Numbered migrations. The store's format version is the number of the last one applied."""

import re
from pathlib import Path

MIGRATIONS = sorted((Path(__file__).parent / "migrations").glob("*.sql"))
FORMAT_VERSION = len(MIGRATIONS)


def statements_after(version: int, serial_key: str) -> list[str]:
    """The statements that bring `version` up to date. `serial_key` is the database's type for ids never reused."""
    script = "\n".join(path.read_text(encoding="utf-8") for path in MIGRATIONS[version:])
    script = re.sub(r"--.*", "", script).replace("SERIAL_KEY", serial_key)
    return [statement for statement in script.split(";") if statement.strip()]
