"""nanobot's channels as sections of `channels`. Whoever it let in becomes a member, and never an owner."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from pydantic import Field

from agentloop.importing.settings import ChannelSection, Record
from agentloop.importing.source import ImportSource, parse_json
from agentloop.platform.members import ANYONE


class _Pairings(Record):
    approved: dict[str, list[str] | None] = Field(default_factory=dict)


def channel_sections(source: ImportSource, owners: Sequence[str]) -> dict[str, dict[str, Any]]:
    channels, api, paired = source.settings.channels, source.settings.api, _paired(source)
    sections: dict[str, dict[str, Any]] = {}
    if channels.telegram.enabled:
        sections["telegram"] = _telegram(source, paired.get("telegram") or [])
    if channels.slack.enabled:
        sections["slack"] = _slack(source, paired.get("slack") or [])
    for name, section in sections.items():
        _report_differences(source, name, getattr(channels, name))
        if own := [each.removeprefix(f"{name}:") for each in owners if each.startswith(f"{name}:")]:
            section["owners"] = own
        else:
            source.report.note(f"Those let in on {name} are members, with no files or shell. Add yourself to `owners`.")
    if api:
        sections["http"] = {"host": api.host, "port": api.port} | ({"api_key": api.api_key} if api.api_key else {})
    for name in channels.others_enabled:
        source.report.leave(f"channels.{name}", "there is no such channel")
    return sections


def _paired(source: ImportSource) -> dict[str, list[str] | None]:
    with source.attempt(path := source.folder / "pairing.json"):
        return _Pairings.model_validate(parse_json(source.text(path) or "{}")).approved
    return {}


def _telegram(source: ImportSource, paired: Sequence[str]) -> dict[str, Any]:
    telegram = source.settings.channels.telegram
    if telegram.mode != "polling":
        source.report.leave("channels.telegram.mode", "the bot polls, and takes no webhook")
    # An entry may be `id|username`. A negative id matched nobody in nanobot.
    listed = [re.sub(r"^([0-9]+)\|.*", r"\1", each) for each in (*telegram.allow_from, *_named(paired))]
    return {"token": telegram.token, "allow_from": _ids(source, "telegram", listed, r"[0-9]+|\*")}


def _slack(source: ImportSource, paired: Sequence[str]) -> dict[str, Any]:
    """nanobot has one rule for direct chats and one for channels. Here one list of people holds for both."""
    slack, listed = source.settings.channels.slack, []
    if not slack.dm.enabled:
        source.report.leave("channels.slack.dm", "direct chats cannot be turned off, so nobody is let in yet")
    elif slack.group_policy == "allowlist":
        source.report.leave("channels.slack.groupAllowFrom", "there is no list of channels, so nobody is let in yet")
    elif slack.dm.policy == "allowlist":
        listed = _named([*slack.dm.allow_from, *paired])
    elif not (listed := [*slack.allow_from, *_named(paired)]):
        source.report.leave("channels.slack.dm.policy", 'nobody is let in yet. `allow_from: ["*"]` lets anyone in')
    allowed = _ids(source, "slack", listed, r"[UW][A-Z0-9]+|\*")
    return {"bot_token": slack.bot_token, "app_token": slack.app_token, "allow_from": allowed}


def _named(entries: Iterable[str]) -> list[str]:
    """For the lists in which nanobot gives a star no meaning."""
    return [each for each in entries if each != ANYONE]


def _ids(source: ImportSource, channel: str, listed: Sequence[str], form: str) -> list[str]:
    ids = []
    for each in dict.fromkeys(listed):
        if re.fullmatch(rf"{form}|\$\{{\w+\}}", each):
            ids.append(each)
        else:
            source.report.leave(f"{each!r} in channels.{channel}.allowFrom", "not a person's id. They can pair anew")
    if ANYONE in ids:
        source.report.note(f"Anyone can talk to the bot on {channel}, as in nanobot.")
    return ids


def _report_differences(source: ImportSource, name: str, channel: ChannelSection) -> None:
    if channel.group_policy == "open":
        source.report.leave(f"channels.{name}.groupPolicy", "in a group, the bot answers only when it is addressed")
    if channel.proxy:
        source.report.leave(f"channels.{name}.proxy", "there is no such setting")
