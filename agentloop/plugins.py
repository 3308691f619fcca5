"""Channels, commands and extensions are found through entry points."""

import functools
import importlib
from collections.abc import Iterable, Mapping
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from pathlib import Path
from typing import Any

from agentloop.bus.channel import Channel
from agentloop.config import Config, Section, find_config, load_config, with_settings
from agentloop.config.loader import PluginSections, Sections
from agentloop.errors import ConfigError
from agentloop.extension import Extension
from agentloop.logs import describe

ExtensionChoice = Extension | str | Mapping[str, Any]
"""An instance, an installed one's name, or such names with their settings."""
_EXTENSIONS = "agentloop.extensions"


def read_config(path: str | Path | None) -> Config:
    return load_config(find_config(path), sections())


def sections() -> PluginSections:
    def settings_of(name: str) -> type[Section]:
        found = _extension_point(name)
        return (isinstance(found, type) and found.Settings) or Section

    extensions = {name: functools.partial(settings_of, name) for name in installed_extensions()}
    return {"channels": channel_sections(), "extensions": extensions}


def channel_sections() -> Sections:
    def settings_of(point: EntryPoint) -> type[Section]:
        channel: type[Channel] = _load(point)
        return channel.Settings

    return {point.name: functools.partial(settings_of, point) for point in _group("agentloop.channels")}


def configured_channels(config: Config) -> list[Channel]:
    if not config.channels:
        raise ConfigError(
            "No channel is configured. Add `channels: {http: {}}` to the configuration, or run `agentloop init`."
        )
    return [load("agentloop.channels", name)(settings) for name, settings in config.channels.items()]


def installed_extensions() -> set[str]:
    return _group(_EXTENSIONS).names


def with_extensions(config: Config, chosen: Iterable[ExtensionChoice]) -> tuple[Config, list[Extension]]:
    """The configured ones and then those chosen. Their settings join `config`, so that their secrets are masked."""
    extensions = [build_extension(name, settings) for name, settings in config.extensions.items()]
    for each in [chosen] if isinstance(chosen, str | Mapping) else chosen:
        if not isinstance(each, str | Mapping):
            extensions.append(each)
            continue
        added = {each: None} if isinstance(each, str) else dict(each)
        config = with_settings(config, {"extensions": config.extensions | added}, sections())
        extensions += [build_extension(name, config.extensions[name]) for name in added]
    return config, extensions


def build_extension(name: str, settings: Section) -> Extension:
    found = _extension_point(name)
    try:
        extension = found if isinstance(found, Extension) else found(*[settings] if found.Settings else [])
    except Exception as error:
        raise ConfigError(f"The extension {name} cannot be built: {describe(error)}") from error
    extension.name = name
    return extension


def _extension_point(name: str) -> Extension | type[Extension]:
    found = load(_EXTENSIONS, name)
    if isinstance(found, Extension) or (isinstance(found, type) and issubclass(found, Extension)):
        return found
    raise ConfigError(f"The plug-in {name} is neither a subclass of `Extension` nor an instance of one.")


def rescan() -> None:
    """Find what has been installed since the process started."""
    importlib.invalidate_caches()
    _installed.cache_clear()


def load(group: str, name: str) -> Any:
    return _load(_group(group)[name])


def load_all(group: str) -> list[Any]:
    return [_load(point) for point in _group(group)]


@functools.cache
def _installed() -> Any:
    return entry_points()


def _group(name: str) -> EntryPoints:
    points: EntryPoints = _installed().select(group=name)
    return points


def _load(point: EntryPoint) -> Any:
    try:
        return point.load()
    except (ImportError, AttributeError) as error:
        raise ConfigError(f"The plug-in {point.name} ({point.value}) cannot be loaded: {error}") from error
    except Exception as error:
        raise ConfigError(f"The plug-in {point.name} ({point.value}) cannot be loaded: {describe(error)}") from error
