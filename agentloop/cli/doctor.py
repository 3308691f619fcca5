"""`agentloop doctor`."""

import asyncio
from collections.abc import AsyncIterator
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentloop import plugins
from agentloop.cli.checks import channels, commands, extensions, models, store, tools
from agentloop.cli.checks.finding import Finding
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json
from agentloop.config import Config, find_config

_EXIT_CODES = {"ok": 0, "warning": 0, "failed": 1, "wrong": 2}


def doctor(
    config_path: ConfigOption = None,
    call: Annotated[bool, typer.Option("--call", help="Also send each model one short message.")] = False,
    as_json: JsonOption = False,
) -> None:
    """Check the configuration, the store, the models and the channels, and say how to mend what is wrong."""

    async def examine() -> list[Finding]:
        return [finding async for finding in _findings(config, find_config(config_path), call)]

    config = plugins.read_config(config_path)
    findings = asyncio.run(examine())
    if as_json:
        say_json([asdict(finding) for finding in findings])
    else:
        say("\n".join(f"{finding.level:<8}{finding.about}: {finding.text}" for finding in findings))
    raise typer.Exit(max(_EXIT_CODES[finding.level] for finding in findings))


async def _findings(config: Config, path: Path | None, call: bool) -> AsyncIterator[Finding]:
    yield Finding("ok", "configuration", str(path or "none, so the defaults apply. `agentloop init` writes one."))
    for subject in (
        store.findings(config),
        models.findings(config, call),
        tools.findings(config),
        extensions.findings(config),
        commands.findings(config),
    ):
        async for finding in subject:
            yield finding
    ttl = config.session_ttl_minutes
    yield Finding(
        "ok", "idle compaction", f"after {ttl:g} min" if ttl else "off. `session_ttl_minutes: 15` turns it on."
    )
    async for finding in channels.findings(config):
        yield finding
