"""Recognises the lines that nanobot itself puts in a new workspace's files, by their hashes."""

import functools
import hashlib
from importlib.resources import files

HASHES = "template_lines.txt"


def line_hash(line: str) -> str:
    return hashlib.sha256(" ".join(line.split()).encode()).hexdigest()[:12]


def is_template(line: str) -> bool:
    return line_hash(line) in _known()


def own_text(text: str) -> str:
    """What was added to a template, under its headings. Empty if nothing was."""
    kept: list[str] = []
    heading = ""
    for line in text.split("\n"):
        if not line.strip():
            kept += [""] * bool(kept and kept[-1])
        elif not is_template(line):
            kept += [*filter(None, [heading]), line]
            heading = ""
        elif line.startswith("##"):
            heading = line
    return "\n".join(kept).strip()


@functools.cache
def _known() -> frozenset[str]:
    return frozenset(files(__package__).joinpath(HASHES).read_text(encoding="ascii").split())
