"""Rewriting a JSON schema, node by node."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

Schema = dict[str, Any]
_BY_NAME = ("properties", "$defs", "definitions", "patternProperties")
_NESTED = ("items", "prefixItems", "anyOf", "oneOf", "allOf", "additionalProperties")


def rewritten(schema: Any, change: Callable[[Schema], None]) -> Any:
    """A copy, in which `change` has edited each node, from the leaves up."""
    if isinstance(schema, list):
        return [rewritten(each, change) for each in schema]
    if not isinstance(schema, Mapping):
        return schema
    node = dict(schema)
    for key, value in schema.items():
        if key in _BY_NAME and isinstance(value, Mapping):
            node[key] = {name: rewritten(each, change) for name, each in value.items()}
        elif key in _NESTED:
            node[key] = rewritten(value, change)
    change(node)
    return node


def move_to_description(node: Schema, keywords: Iterable[str]) -> None:
    """The model can still read a rule that its provider would refuse."""
    if rules := {key: node.pop(key) for key in list(keywords) if key in node}:
        node["description"] = f"{node.get('description') or ''} {json.dumps(rules)}".lstrip()


def has_type(node: Schema, name: str) -> bool:
    kind = node.get("type")
    return kind == name or (isinstance(kind, list) and name in kind)


def resolved(node: Any, root: Schema) -> Schema:
    """`node`, with its `$ref` to a definition in `root` replaced by that definition."""
    if not isinstance(node, dict):
        return {}
    section, _, name = str(node.get("$ref")).removeprefix("#/").partition("/")
    if section not in _BY_NAME or not isinstance(target := root.get(section, {}).get(name), dict):
        return node
    return target | {key: value for key, value in node.items() if key != "$ref"}
