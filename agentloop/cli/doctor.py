"""`agentloop doctor`."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import urlsplit
from urllib.request import getproxies

import anyio
import typer

from agentloop import plugins
from agentloop.bus.messenger import Messenger
from agentloop.cli.exposure import spending_risks
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json
from agentloop.clock import Clock
from agentloop.config import Config, ModelSettings, find_config
from agentloop.config.schema import EMBEDDED_MODEL
from agentloop.errors import AgentLoopError, ConfigError
from agentloop.inspection.archive import open_archive
from agentloop.providers.chain import ASSUMED_WINDOW, Listener, ModelChain
from agentloop.providers.litellm_client import LiteLLMModel
from agentloop.providers.model import ChatMessage, Model, ModelRequest
from agentloop.providers.pool import build_model
from agentloop.storage.sqlite import STORE_FILE
from agentloop.text import counted
from agentloop.tools.folder import owners_folder
from agentloop.tools.mcp import McpServer
from agentloop.tools.sandbox import why_unavailable
from agentloop.tools.skills import Library

_LOW_DISK_BYTES = 100_000_000
_PROBE_SECONDS = 30
_MOST_FAULTS = 20
_EXIT_CODES = {"ok": 0, "warning": 0, "failed": 1, "wrong": 2}


@dataclass(frozen=True, slots=True)
class Finding:
    level: Literal["ok", "warning", "failed", "wrong"]
    about: str
    text: str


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
    async for finding in _store(config):
        yield finding
    roles = [("model", config.model)]
    if config.separate_helper:
        roles.append(("helper model", config.separate_helper))
    roles += [("fallback", fallback.beside(settings)) for _, settings in roles for fallback in settings.fallbacks]
    for role, settings in roles:
        try:
            yield await _model(role, settings, call)
        except AgentLoopError as error:
            yield Finding("wrong" if isinstance(error, ConfigError) else "failed", role, str(error))
    yield _shell(config)
    workspace = owners_folder(config)
    shelf = Library(workspace).shelf()
    yield Finding("ok", "workspace", f"{workspace.root}, with {counted(len(shelf.skills), 'skill')}")
    for fault in shelf.faults:
        yield Finding("warning", "workspace", fault)
    for name, server in config.mcp_servers.items():
        yield await _mcp(McpServer(name, server))
    ttl = config.session_ttl_minutes
    yield Finding(
        "ok", "idle compaction", f"after {ttl:g} min" if ttl else "off. `session_ttl_minutes: 15` turns it on."
    )
    yield Finding("ok", "channels", ", ".join(config.channels) or "none. `serve` needs one under `channels`.")
    for channel in plugins.configured_channels(config) if config.channels else ():
        if isinstance(channel, Messenger):
            yield await _messenger(channel)
    for risk in spending_risks(config):
        yield Finding("warning", "limits", risk)


async def _messenger(channel: Messenger) -> Finding:
    try:
        with anyio.move_on_after(_PROBE_SECONDS):
            return Finding("ok", channel.name, await channel.check())
        return Finding("failed", channel.name, f"no answer within {_PROBE_SECONDS} s")
    except AgentLoopError as error:
        return Finding("wrong" if isinstance(error, ConfigError) else "failed", channel.name, str(error))
    finally:
        await channel.aclose()


def _shell(config: Config) -> Finding:
    reason = "`shell.sandbox` is off" if config.shell.sandbox == "off" else why_unavailable()
    if reason is None:
        return Finding("ok", "shell", "bubblewrap confines commands to the workspace")
    if config.shell.sandbox == "required":
        return Finding("failed", "shell", f"no command can run: {reason}, and `shell.sandbox` requires it")
    return Finding("warning", "shell", f"commands are not confined, and can read all that you can: {reason}")


async def _mcp(server: McpServer) -> Finding:
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(server.run)
        await server.first_attempt_ended.wait()
        tasks.cancel_scope.cancel()
    if server.trouble:
        return Finding("failed", "MCP", f"{server.name}: {server.trouble}. Check `mcp_servers.{server.name}`.")
    return Finding("ok", "MCP", f"{server.name}, with {counted(len(server.tools), 'tool')}")


async def _store(config: Config) -> AsyncIterator[Finding]:
    data_dir, in_postgres = config.data_dir, config.database_url is not None
    try:
        async with open_archive(config) as archive:
            health = await archive.health()
    except AgentLoopError as error:
        yield Finding("failed", "store", f"{error} (`{'database_url' if in_postgres else 'data_dir'}` chooses it)")
        return
    yield Finding(
        "ok",
        "store",
        f"{'PostgreSQL' if in_postgres else data_dir}, with {counted(health.unanswered, 'message')} waiting",
    )
    if in_postgres and (data_dir / STORE_FILE).exists():
        text = f"{data_dir / STORE_FILE} is not used. Copy it over with `agentloop move`, or delete it if you have."
        yield Finding("warning", "store", text)
    if not in_postgres and (free := shutil.disk_usage(data_dir).free) < _LOW_DISK_BYTES:
        yield Finding("warning", "store", f"only {free // 1_000_000} MB is free. A full disk means refused messages.")
    if failed := health.failed_summaries:
        text = f"{counted(failed, 'summary', 'summaries')} failed, and excerpts stand in. Check the helper model."
        yield Finding("warning", "store", text)
    if failed := health.failed_extractions:
        text = f"facts could not be extracted from {counted(failed, 'turn')}. `agentloop memory flush` tries again."
        yield Finding("warning", "memory", text)
    for fault in health.coverage_faults[:_MOST_FAULTS]:
        yield Finding("failed", "store", f"{fault}. Export that session, delete it and import it again.")
    if not health.coverage_faults:
        yield Finding("ok", "summaries", "every message before a live window is covered exactly once")
    for key in health.sessions_with_turns_set_aside:
        yield Finding("warning", "store", f"{key} has a message that kept crashing. See `agentloop sessions show`.")


async def _model(role: str, settings: ModelSettings, call: bool) -> Finding:
    model = build_model(settings)
    if isinstance(model, LiteLLMModel) and (missing := await model.missing_keys()):
        return Finding(
            "wrong", role, f"{model.name} needs {' or '.join(missing)}. Set it, or `api_key` and `api_base`."
        )
    if call:
        await _call(model)
    elif settings.api_base:
        await _connect(settings.api_base)
    checked = "it answers" if call else "--call tries it"
    if model.name == EMBEDDED_MODEL:
        return Finding("warning", role, f"{model.name} is for trying things out. Name a better one under `model`.")
    if model.context_window is None:
        text = f"the window of {model.name} is unknown, so {ASSUMED_WINDOW:,} is assumed. Set `context_window`"
        return Finding("warning", role, f"{text} ({checked}).")
    return Finding("ok", role, f"{model.name}, with a window of {model.context_window:,} tokens ({checked})")


async def _call(model: Model) -> None:
    model.retries, model.timeout_seconds = 0, _PROBE_SECONDS
    request = ModelRequest([ChatMessage("system", "Be brief."), ChatMessage("user", "Say OK.")])
    try:
        await ModelChain([model], Clock()).complete(request, Listener(lambda name, usage: None))
    finally:
        await model.aclose()


async def _connect(api_base: str) -> None:
    address = urlsplit(api_base)
    port = address.port or (443 if address.scheme == "https" else 80)
    if address.scheme in getproxies() and address.hostname not in ("localhost", "127.0.0.1", "::1"):
        return
    try:
        _, writer = await asyncio.wait_for(asyncio.open_connection(address.hostname, port), 5)
    except OSError:
        raise AgentLoopError(
            f"cannot connect to {address.hostname}:{port}. Start the server, or mend `api_base`."
        ) from None
    writer.close()
