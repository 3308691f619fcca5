"""The command line."""

import gc
import signal
import sys
from importlib.metadata import version
from typing import Annotated

import typer

from agentloop.cli import (
    backup,
    chat,
    doctor,
    experience,
    extensions,
    imports,
    init,
    memory,
    move,
    pair,
    people,
    restore,
    retention,
    serve,
    sessions,
    usage,
)
from agentloop.cli.output import log_to_stderr, warn
from agentloop.errors import AgentLoopError, ConfigError
from agentloop.storage import drafts

app = typer.Typer(
    name="agentloop",
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
for command in (
    chat.chat,
    serve.serve,
    init.init,
    doctor.doctor,
    usage.usage,
    backup.backup,
    restore.restore,
    move.move,
    retention.retention,
):
    app.command()(command)
app.add_typer(sessions.app, name="sessions")
app.add_typer(memory.app, name="memory")
app.add_typer(experience.app, name="experience")
app.add_typer(extensions.app, name="extensions")
app.add_typer(people.app, name="people")
app.add_typer(pair.app, name="pair")
app.add_typer(imports.app, name="import")


def _print_version(asked: bool) -> None:
    if asked:
        print(f"agentloop {version('agentloop-runtime')}")
        raise typer.Exit


@app.callback()
def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A chat agent that loses nothing. With no command, it opens the chat."""


def _end_without_drafts(number: int, _: object) -> None:
    drafts.remove_own()
    signal.signal(number, signal.SIG_DFL)
    signal.raise_signal(number)


def main() -> None:
    gc.freeze()  # What has been imported stays, so neither later collections nor the exit need look through it.
    arguments = sys.argv[1:]
    if arguments[:1] in (["-c"], ["--config"]) and len(arguments) > 2 and not arguments[2].startswith("-"):
        arguments = [*arguments[2:], *arguments[:2]]
    if not arguments or (arguments[0].startswith("-") and arguments[0] not in ("-h", "--help", "--version")):
        arguments = ["chat", *arguments]
    log_to_stderr("warning")
    for number in signal.Signals:
        if number.name in ("SIGTERM", "SIGHUP") and signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _end_without_drafts)
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        app(arguments, prog_name="agentloop")
    except AgentLoopError as error:
        warn(str(error))
        sys.exit(2 if isinstance(error, ConfigError) else 1)
    except OSError as error:
        warn(f"{error.filename}: {error.strerror}" if error.filename else str(error))
        sys.exit(1)
