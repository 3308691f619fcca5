"""The schema of typed output, within what OpenAI and Anthropic can hold a model to."""

import json
import re
from collections.abc import Collection
from graphlib import CycleError, TopologicalSorter
from typing import Any

from agentloop.providers.json_schema import Schema, has_type, move_to_description, resolved, rewritten
from agentloop.providers.model import OutputSchema

_SHAPE = {"type", "anyOf", "$ref", "enum", "const"}
_COMMON = {*_SHAPE, "properties", "required", "additionalProperties", "items", "$defs", "definitions"}
_COMMON |= {"title", "description", "format"}
_OPENAI_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
_FORMATS = ("date-time", "time", "date", "duration", "email", "hostname", "ipv4", "ipv6", "uuid")
_REFERENCE = re.compile(r'"\$ref": "(#[^"]*)"')


class _OpenEnded(Exception):
    """The schema allows values, such as a free dictionary's, that a closed one would forbid."""


def is_object(output: OutputSchema) -> bool:
    return _root(output).get("type") == "object"


def for_openai(output: OutputSchema) -> dict[str, Any]:
    """Strict where the schema allows that. Otherwise the model sees the schema, but is not held to it."""
    name, root = re.sub(r"[^A-Za-z0-9_-]", "_", output.name)[:64] or "output", _root(output)
    closed, nodes = _closed(root, _COMMON | _OPENAI_BOUNDS)
    properties, values = (sum(len(node.get(key, ())) for node in nodes) for key in ("properties", "enum"))
    if closed and not _optional(nodes) and properties <= 5000 and values <= 1000 and _depth(closed) <= 10:
        return {"name": name, "schema": closed, "strict": True}
    return {"name": name, "schema": {"properties": {}, **root}, "strict": False}


def for_claude(output: OutputSchema) -> Schema | None:
    """None where Anthropic would refuse the schema. It has no lenient mode."""
    closed, nodes = _closed(_root(output), _COMMON)
    unions = sum("anyOf" in node or isinstance(node.get("type"), list) for node in nodes)
    return closed if closed and _optional(nodes) <= 24 and unions <= 16 and not _is_recursive(closed) else None


def _root(output: OutputSchema) -> Schema:
    return resolved(dict(output.schema), dict(output.schema))


def _closed(schema: Schema, keywords: Collection[str]) -> tuple[Schema | None, list[Schema]]:
    """The schema with only these keywords and no room for other properties, and each of its nodes."""
    nodes = []

    def close(node: Schema) -> None:
        if "oneOf" in node:
            node["anyOf"] = node.pop("oneOf")
        if not node.keys() & _SHAPE or node.keys() & {"allOf", "prefixItems", "patternProperties"}:
            raise _OpenEnded
        if has_type(node, "array") and not isinstance(node.get("items"), dict):
            raise _OpenEnded
        if has_type(node, "object"):
            if node.get("additionalProperties") or "properties" not in node or "anyOf" in node:
                raise _OpenEnded
            node |= {"additionalProperties": False, "required": node.get("required", [])}
        refused = [key for key in node if key not in keywords or (key == "format" and node[key] not in _FORMATS)]
        move_to_description(node, refused)
        if "$ref" in node and len(node) > 1:
            node["anyOf"] = [{"$ref": node.pop("$ref")}]  # A reference may have nothing beside it.
        nodes.append(node)

    try:
        return rewritten(schema, close), nodes
    except _OpenEnded:
        return None, []


def _optional(nodes: list[Schema]) -> int:
    return sum(len(node.get("properties", {}).keys() - node.get("required", ())) for node in nodes)


def _depth(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return max(map(_depth, inner), default=0) + (isinstance(value, dict) and value.get("type") in ("object", "array"))


def _is_recursive(schema: Schema) -> bool:
    parts = {f"#/{key}/{name}": each for key in ("$defs", "definitions") for name, each in schema.get(key, {}).items()}
    uses = {name: _REFERENCE.findall(json.dumps(each)) for name, each in (parts | {"#": schema}).items()}
    try:
        TopologicalSorter(uses).prepare()
    except CycleError:
        return True
    return False
