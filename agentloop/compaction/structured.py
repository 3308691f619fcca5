"""Reads the JSON that was asked of the helper model, however it has wrapped it."""

import json
import re

from agentloop.text import clean

_FENCED = re.compile(r"```\w*\s*(.*?)```", re.DOTALL)


def json_in(answer: str) -> object:
    """None if the answer is plain text."""
    fenced = _FENCED.search(answer)
    for text in (answer, *([fenced[1]] if fenced else [])):
        try:
            found = json.loads(text)
        except (ValueError, RecursionError):
            continue
        if isinstance(found, dict | list):
            return found
    return None


def as_text(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(filter(None, map(as_text, value)))
    return "" if value is None else clean(value if isinstance(value, str) else json.dumps(value)).strip()
