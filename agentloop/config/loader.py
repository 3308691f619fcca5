"""Finds and loads the configuration."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from agentloop.config.document import ConfigDocument, read_document
from agentloop.config.faults import checked, nearest
from agentloop.config.schema import Config
from agentloop.config.section import Section

Sections = Mapping[str, Callable[[], type[Section]]]
"""Installed plug-ins by name, each with a way to load the shape of its settings."""
PluginSections = Mapping[str, Sections]
"""By the key that configures them."""


def default_config_path() -> Path:
    return platformdirs.user_config_path("agentloop", appauthor=False) / "config.yaml"


def find_config(path: str | Path | None = None) -> Path | None:
    """The given file, else `$AGENTLOOP_CONFIG`, else the user's own file if there is one."""
    if named := path or os.environ.get("AGENTLOOP_CONFIG"):
        return Path(named).expanduser()
    return default_config_path() if default_config_path().exists() else None


def load_config(path: Path | None, installed: PluginSections) -> Config:
    document = read_document(path) if path else ConfigDocument("the default configuration")
    if name := os.environ.get("AGENTLOOP_MODEL", "").strip():
        model = document.data.get("model")
        if isinstance(model, dict) and model.get("name") is None:
            model["name"] = name
    config = checked(Config, document.data, document)
    config = config.model_copy(update=_plugin_settings(config, installed, document))
    return config.read_from(path).with_model(name)


def with_settings(config: Config, settings: Mapping[str, Any], installed: PluginSections) -> Config:
    """`config` with some top-level keys replaced, checked as a file's would be."""
    document = ConfigDocument(
        "the settings", {key: getattr(config, key) for key in config.model_fields_set} | {**settings}
    )
    changed = checked(Config, document.data, document)
    updates = {key: getattr(changed, key) for key in changed.model_fields_set}
    return config.model_copy(update=updates | _plugin_settings(changed, installed, document))


def _plugin_settings(
    config: Config, installed: PluginSections, document: ConfigDocument
) -> dict[str, dict[str, Section]]:
    found: dict[str, dict[str, Section]] = {key: {} for key in installed}
    for key, shapes in installed.items():
        written = document.data.get(key)
        for name, values in getattr(config, key).items():
            at = (key, written.index(name) if isinstance(written, list) else name)
            if name not in shapes:
                hint = f"The nearest is `{nearest(name, shapes)}`." if shapes else "Install its package first."
                raise document.fault(at, f"no such {key.removesuffix('s')} is installed. {hint}")
            found[key][name] = checked(shapes[name](), {} if values is None else values, document, at)
    return found
