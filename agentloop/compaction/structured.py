"""Reads what was asked of the helper model, however it has wrapped it."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agentloop.output import json_texts
from agentloop.providers.model import OutputSchema
from agentloop.providers.think_tags import without_any_thinking
from agentloop.text import clean

TEXT = {"type": "string"}
_ASSENT = r"(?:sure(?: thing)?|okay|ok|certainly|of course|alright|got it|understood)\b[,.!]"
_OPENING = re.compile(
    rf"(?:{_ASSENT}\s*)?(?:here(?: is| are| you go|['\u2019]s)|below (?:is|are))\b"
    rf"[^\n:\d]{{0,100}}(?::\s+|\.?\n\s*(?=\n|```))"
    rf"|{_ASSENT}[ \t]*\n",
    re.IGNORECASE,
)
_CLOSING = re.compile(r"\n(?:let me know|(?:i )?hope (?:this|that)|feel free|would you like)\b[^\n]{0,160}\Z", re.I)
_FENCED = re.compile(r"```(?:[\w-]*[ \t]*\n)?((?:(?!```).)*)```", re.DOTALL)


def unwrapped(answer: str) -> str:
    """Less its reasoning, the courtesies before and after it, and a fence around all of it."""
    text = _CLOSING.sub("", without_any_thinking(answer).strip()).strip()
    if opening := _OPENING.match(text):
        text = text[opening.end() :].strip()
    return fenced[1].strip() if (fenced := _FENCED.fullmatch(text)) else text


def json_in(answer: str, *keys: str) -> object:
    """None if the answer is plain text. JSON within a sentence may only be quoted, so it needs one of the `keys`."""
    text = unwrapped(answer)
    fenced = [each.strip() for each in _FENCED.findall(text)]
    for candidate in json_texts(text):
        found = json.loads(candidate)
        items = found if isinstance(found, list) else [found]
        has_key = any(isinstance(each, dict) and key in each for each in items for key in keys)
        stands_alone = candidate == text or (isinstance(found, list) and candidate in [*fenced, *text.splitlines()])
        if isinstance(found, dict | list) and (has_key or stands_alone):
            return found
    return None


def object_of(**fields: Mapping[str, Any]) -> dict[str, Any]:
    return {"type": "object", "properties": fields, "required": [*fields], "additionalProperties": False}


def list_schema(name: str, items: Mapping[str, Any]) -> OutputSchema:
    return OutputSchema(name, object_of(**{name: {"type": "array", "items": items}}))


def as_text(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(filter(None, map(as_text, value)))
    return "" if value is None else clean(value if isinstance(value, str) else json.dumps(value)).strip()
