"""A YAML file as plain values, with the line of every key."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import yaml

from agentloop.errors import ConfigError
from agentloop.text import clean, decode_file

KeyPath = tuple[str | int, ...]
_VARIABLE = re.compile(r"\$(\$?)\{([A-Za-z_]\w*)\}")
_PASTED_SPACE = re.compile(r"(?m)^ *([\w-]+:|-)? *\xa0")
_HINTS = {"'\\t'": "indent with spaces, not tabs", "'`'": "remove Markdown's backticks"}
_DEEPEST = 32
_MERGE = "tag:yaml.org,2002:merge"
_TYPED_SCALARS = tuple(f"tag:yaml.org,2002:{name}" for name in ("null", "bool", "int", "float"))


@dataclass
class ConfigDocument:
    source: str
    data: dict[str, Any] = field(default_factory=dict)
    lines: dict[KeyPath, int] = field(default_factory=dict)

    def place(self, path: KeyPath) -> str:
        known = (path[:length] for length in range(len(path), 0, -1) if path[:length] in self.lines)
        line = next((f", line {self.lines[prefix]}" for prefix in known), "")
        return f"{self.source}{line}" + (f": {'.'.join(map(str, path))}" if path else "")

    def fault(self, path: KeyPath, problem: str) -> ConfigError:
        return ConfigError(f"{self.place(path)}: {problem}")


def read_document(path: Path) -> ConfigDocument:
    document = ConfigDocument(str(path))
    try:
        text = decode_file(path.read_bytes())
    except OSError as error:
        raise ConfigError(f"{path}: cannot read the configuration: {error.strerror}") from None
    except ValueError as error:
        raise ConfigError(f"{path}, {error}") from None
    try:
        loader = yaml.SafeLoader(text)
        root = loader.get_single_node()
        data = _value(loader, root, (), document) if root else None
    except yaml.MarkedYAMLError as error:
        # The error's own text quotes the line, which may hold a key.
        marks = sorted({mark.line + 1 for mark in (error.context_mark, error.problem_mark) if mark})
        hint = next((f"; {advice}" for sign, advice in _HINTS.items() if sign in str(error.problem)), "")
        if not hint and (space := _PASTED_SPACE.search(text)):
            line = text.count("\n", 0, space.start()) + 1
            hint = f"; line {line} has a no-break space, which must be a plain one"
        raise ConfigError(
            f"{path}, line {' to '.join(map(str, marks))}: not valid YAML: {error.problem}{hint}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ConfigError(f"{path}, line {line}: not valid YAML: it holds a control character") from None
    if not isinstance(data, dict | None):
        raise ConfigError(f"{path}, line 1: expected lines of the form `key: value`")
    document.data = data or {}
    return document


def _value(loader: yaml.SafeLoader, node: yaml.Node, path: KeyPath, document: ConfigDocument) -> Any:
    if len(path) > _DEEPEST:
        raise document.fault(path[:1], "this is nested too deeply, or refers to itself")
    if isinstance(node, yaml.MappingNode):
        return _mapping(loader, node, path, document)
    if isinstance(node, yaml.SequenceNode):
        document.lines |= {(*path, index): item.start_mark.line + 1 for index, item in enumerate(node.value)}
        return [_value(loader, item, (*path, index), document) for index, item in enumerate(node.value)]
    if node.tag in _TYPED_SCALARS:
        try:
            value = loader.construct_object(node)
        except (ValueError, KeyError):
            return node.value
        # YAML would read 010 as 8, 1:30 as 90, and 0123 in a key as another key.
        return value if type(value) is not int or str(value) == node.value else node.value
    return clean(_VARIABLE.sub(lambda match: _variable(match, path, document), node.value))


def _mapping(
    loader: yaml.SafeLoader, node: yaml.MappingNode, path: KeyPath, document: ConfigDocument
) -> dict[str, Any]:
    own = [str(key.value) for key, _ in node.value if key.tag != _MERGE]
    loader.flatten_mapping(node)
    mapping = {}
    for key_node, value_node in node.value:
        key = str(key_node.value)
        document.lines[(*path, key)] = key_node.start_mark.line + 1
        if key != key.strip("\xa0"):
            raise document.fault((*path, key), "this has a no-break space, which must be a plain one")
        if key in mapping and own.count(key) > 1:
            raise document.fault((*path, key), "this key is given twice")
        mapping[key] = _value(loader, value_node, (*path, key), document)
    return mapping


def _variable(match: re.Match[str], path: KeyPath, document: ConfigDocument) -> str:
    escaped, name = match.groups()
    if escaped:
        return f"${{{name}}}"
    if name not in os.environ:
        raise document.fault(path, f"the environment variable {name} is not set")
    return os.environ[name]
