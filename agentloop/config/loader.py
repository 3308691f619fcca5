"""Finds and loads the configuration."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import platformdirs

from agentloop.config.document import ConfigDocument, read_document
from agentloop.config.faults import checked, nearest
from agentloop.config.schema import Config, Section

ChannelSections = Mapping[str, Callable[[], type[Section]]]
"""The installed channels by name, each with a way to load the shape of its settings."""


def default_config_path() -> Path:
    return platformdirs.user_config_path("agentloop", appauthor=False) / "config.yaml"


def find_config(path: str | Path | None = None) -> Path | None:
    """The given file, else `$AGENTLOOP_CONFIG`, else the user's own file if there is one."""
    if named := path or os.environ.get("AGENTLOOP_CONFIG"):
        return Path(named).expanduser()
    return default_config_path() if default_config_path().exists() else None


def load_config(path: Path | None, channels: ChannelSections) -> Config:
    document = read_document(path) if path else ConfigDocument("the default configuration")
    if name := os.environ.get("AGENTLOOP_MODEL", "").strip():
        model = document.data.get("model")
        if isinstance(model, dict) and model.get("name") is None:
            model["name"] = name
    config = checked(Config, document.data, document)
    config = config.model_copy(update={"channels": _channel_settings(config, channels, document)})
    return config.read_from(path).with_model(name)


def with_settings(config: Config, settings: Mapping[str, Any], channels: ChannelSections) -> Config:
    """`config` with some top-level keys replaced, checked as a file's would be."""
    document = ConfigDocument(
        "the settings", {key: getattr(config, key) for key in config.model_fields_set} | {**settings}
    )
    changed = checked(Config, document.data, document)
    updates = {key: getattr(changed, key) for key in changed.model_fields_set}
    return config.model_copy(update=updates | {"channels": _channel_settings(changed, channels, document)})


def _channel_settings(config: Config, channels: ChannelSections, document: ConfigDocument) -> dict[str, Section]:
    sections = {}
    for name, values in config.channels.items():
        if name not in channels:
            raise document.fault(
                ("channels", name), f"no such channel is installed. The nearest is `{nearest(name, channels)}`."
            )
        sections[name] = checked(channels[name](), {} if values is None else values, document, ("channels", name))
    return sections
