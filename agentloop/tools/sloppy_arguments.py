"""Mends the arguments of a call where it is plain what the model meant."""

import json
import re
from collections.abc import Mapping
from typing import Any

from agentloop.output import json_texts
from agentloop.providers.think_tags import without_any_thinking

_MEANT_AS_WRITTEN = re.compile("^new|replac|content|text|value|body|separator|^sep$|delimiter|prefix|suffix", re.I)


def unwrapped(arguments: str) -> str:
    """The one object in them, out of its fence, sentence or second layer of quotes. Otherwise they are unchanged."""
    if (value := _parsed(arguments)) is not None:
        return value if isinstance(value, str) and isinstance(_parsed(value), dict) else arguments
    text = without_any_thinking(arguments, may_start_inside=True)
    found = next((each for each in json_texts(text) if each.startswith("{")), "")
    # What is left over may be the rest of a broken object, and a call must not run with half of its arguments.
    is_whole = found.startswith("{") and not re.search(r'[{}\[\]]|"\s*:', text.replace(found, "", 1))
    return found if is_whole else arguments


def without_empty(arguments: str, schema: Mapping[str, Any]) -> str:
    """Many models fill in every optional parameter, with an empty value for those that they do not want."""
    values, properties = _parsed(arguments), schema.get("properties")
    if not (isinstance(values, dict) and isinstance(properties, dict)):
        return arguments
    required = schema.get("required")
    optional = {
        name: each for name, each in properties.items() if not (isinstance(required, list) and name in required)
    }
    kept = {name: value for name, value in values.items() if not _is_filler(name, value, optional.get(name))}
    return arguments if len(kept) == len(values) else json.dumps(kept, ensure_ascii=False)


def _is_filler(name: str, value: object, schema: object) -> bool:
    if not isinstance(schema, dict) or not (value in (None, "", [], {}) or (value == 0 and value is not False)):
        return False
    others = schema.get("anyOf") or schema.get("oneOf")
    forms = [each for each in (others if isinstance(others, list) else [schema]) if isinstance(each, dict)]
    if any(isinstance(each.get("enum"), list) and value in each["enum"] for each in forms):
        return False
    if value is None:
        return schema.get("default") is None or not any(_has_type(each, "null") for each in forms)
    if value == 0:
        numbers = [each for each in forms if _has_type(each, "number") or _has_type(each, "integer")]
        return bool(numbers) and all(map(_starts_above_zero, numbers))
    is_text = any(_has_type(each, "string") and not {"enum", "minLength", "format"} & {*each} for each in forms)
    return not (value == "" and is_text and _MEANT_AS_WRITTEN.search(re.sub("(?i)context", "", name)))


def _has_type(schema: Mapping[str, Any], kind: str) -> bool:
    return kind in str(schema.get("type"))


def _starts_above_zero(schema: Mapping[str, Any]) -> bool:
    least, above = schema.get("minimum"), schema.get("exclusiveMinimum")
    return (isinstance(least, int | float) and least > 0) or (isinstance(above, int | float) and above >= 0)


def _parsed(text: str) -> object:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return None
