"""The tree of commands. A command's module is imported only when it is asked for."""

from collections.abc import Iterable
from importlib import import_module
from importlib.metadata import version
from typing import Annotated

import typer

COMMANDS = (
    *("chat", "serve", "init", "doctor", "usage", "backup", "restore", "move", "retention"),
    *("sessions", "memory", "experience", "extensions", "people", "pair", "import"),
)
"""Each has a module here, with a function of that name or an `app` of subcommands."""
_MODULES = {"import": "imports"}


def build(names: Iterable[str] = COMMANDS) -> typer.Typer:
    app = typer.Typer(
        name="agentloop",
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback()(_root)
    for name in names:
        module = import_module(f"agentloop.cli.{_MODULES.get(name, name)}")
        if hasattr(module, "app"):
            app.add_typer(module.app, name=name)
        else:
            app.command()(getattr(module, name))
    return app


def needed_for(first_argument: str) -> Iterable[str]:
    """The help lists them all, and a mistyped name is compared with them all."""
    if first_argument == "--version":
        return ()
    return [first_argument] if first_argument in COMMANDS else COMMANDS


def _print_version(asked: bool) -> None:
    if asked:
        print(f"agentloop {version('agentloop-runtime')}")
        raise typer.Exit


def _root(
    _: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """A chat agent that loses nothing. With no command, it opens the chat."""
