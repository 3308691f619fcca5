"""`agentloop chat`."""

import asyncio
import sys
from pathlib import Path
from typing import Annotated

import anyio
import typer

from agentloop import plugins
from agentloop.bus.admission import MAX_MESSAGE_BYTES
from agentloop.cli.output import ConfigOption, log_to, say, warn
from agentloop.cli.process import Supervisor, mention_embedded_model, on_signals
from agentloop.errors import ConfigError, MessageTooLargeError
from agentloop.events import Outcome
from agentloop.mode import ProcessMode
from agentloop.runtime import Runtime
from agentloop.text import clean_id, decode

TERMINAL_USER = "user"
_HOUSEKEEPING_GRACE_SECONDS = 2
_EXTRACTION_SECONDS = 10


def chat(
    message: Annotated[str | None, typer.Option("--message", "-m", help="Send this, print the reply and exit.")] = None,
    name: Annotated[str, typer.Option("--session", "-s", metavar="NAME", help="Use the session cli:NAME.")] = "default",
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Any litellm name, or local/<hub id or folder>.")
    ] = None,
    ttl: Annotated[float | None, typer.Option(metavar="MINUTES", min=0, help="Compact after this long idle.")] = None,
    config_path: ConfigOption = None,
) -> None:
    """Chat in the terminal. Piped input is sent as one message."""
    config = plugins.read_config(config_path)
    if not name:
        raise ConfigError("--session needs a name.")
    if message is None and not sys.stdin.isatty():
        message = _piped_message()
    if message is not None and not message.strip():
        raise ConfigError("The message is empty.")
    agent = Runtime(config=config.with_model(model), session_ttl_minutes=ttl)
    key = f"cli:{clean_id(name)}"
    agent.hosting = ProcessMode(embedded=False, only_session=key, unattended=message is not None)
    if message is None:
        _converse(agent, clean_id(name), config_path, model)
    else:
        raise typer.Exit(asyncio.run(_answer_once(agent, key, message, bool(model))))


def _piped_message() -> str:
    most = 4 * MAX_MESSAGE_BYTES + 4
    if len(data := sys.stdin.buffer.read(most + 1)) > most:
        raise MessageTooLargeError("The message is too large: the limit is 1 MB.")
    return decode(data, errors="replace").replace("\r\n", "\n").rstrip("\n")


async def _answer_once(agent: Runtime, key: str, message: str, model_was_named: bool) -> int:
    async with agent:
        if model_was_named:
            await agent.sessions.reset_model(key)
        mention_embedded_model(agent.config)
        stops: set[asyncio.Task[object]] = set()

        def stop() -> None:
            stops.add(asyncio.create_task(agent.ask("/stop", session=key, person=TERMINAL_USER, role="owner")))

        on_signals(stop)
        try:
            reply = await agent.ask(message, session=key, person=TERMINAL_USER, role="owner")
        finally:
            await asyncio.gather(*stops, return_exceptions=True)
            for earlier in await agent.bus.collect(key):
                warn(f"Left from earlier: {earlier.content}")
        if reply.outcome == Outcome.STOPPED:
            warn(reply.text)
            return 1
        if reply.outcome == Outcome.PAUSED:
            warn("This chat is paused, so the message was stored for a person to answer.")
        say(reply.text)
        on_signals(None)
        if await agent.sessions.has_unfinished_work(key):
            warn("A background task is unfinished. It goes on when this session is next opened, or under `serve`.")
        # Nothing else will summarise this session if it has filled its window, or extract its facts.
        with anyio.move_on_after(agent.config.compaction.timeout_seconds + _HOUSEKEEPING_GRACE_SECONDS):
            await agent.settle(turns=False)
        with anyio.move_on_after(_EXTRACTION_SECONDS):
            await agent.memory.flush(failed_too=False)
    return 0


def _converse(agent: Runtime, name: str, config_path: Path | None, model: str | None) -> None:
    async def run() -> None:
        async with agent:
            if model:
                await agent.sessions.reset_model(f"cli:{name}")
            mention_embedded_model(agent.config)
            await agent.prepare()
            terminal = plugins.load("agentloop.frontends", "terminal")(agent, name, TERMINAL_USER)
            level = "warning" if agent.config.log_level == "info" else agent.config.log_level
            log_to(lambda line: terminal.note(line.rstrip()), level, "{message}")
            terminal.note("/help lists the commands. Alt-Enter starts a new line, and Ctrl-D leaves.\n")
            await agent.serve(terminal)
            if (await agent.status(f"cli:{name}")).unanswered:
                terminal.note("The unfinished turn will resume when you come back.")

    Supervisor(agent, config_path, model).run(run)
