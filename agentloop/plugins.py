"""Channels and commands, built-in or not, are found through entry points."""

import functools
from importlib.metadata import EntryPoint, EntryPoints, entry_points
from pathlib import Path
from typing import Any

from agentloop.bus.channel import Channel
from agentloop.config import Config, Section, find_config, load_config
from agentloop.config.loader import ChannelSections
from agentloop.errors import ConfigError


def read_config(path: str | Path | None) -> Config:
    return load_config(find_config(path), channel_sections())


def channel_sections() -> ChannelSections:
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
