"""`agentloop extensions …`."""

import sys
from dataclasses import asdict
from typing import Annotated

import typer

from agentloop import plugins
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_table, warn
from agentloop.cli.store import with_store
from agentloop.config import Config
from agentloop.errors import NotFoundError
from agentloop.extensions import event_queue
from agentloop.extensions.event_queue import Backlog
from agentloop.sessions.erasures import finish_rewrites
from agentloop.storage.database import Database
from agentloop.text import clean, counted

app = typer.Typer(help="See the extensions, and the events that the store keeps for them.", no_args_is_help=True)


@app.command("list")
def list_(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List those that are configured, installed, or known to the store from a program that ran them."""

    async def find(db: Database, config: Config) -> list[tuple[Backlog, str]]:
        owed, installed = (
            {each.extension: each for each in await db.read(event_queue.backlogs)},
            plugins.installed_extensions(),
        )
        states = dict.fromkeys(config.extensions, "configured")
        for name in sorted({*installed, *owed}):
            states.setdefault(name, "installed" if name in installed else "store only")
        return [(owed.get(name, Backlog(name, 0, 0)), state) for name, state in states.items()]

    found = with_store(config_path, find)
    if as_json:
        say_json([asdict(each) | {"state": state} for each, state in found])
    elif found:
        rows = [(each.extension, state, each.events, each.erasures) for each, state in found]
        say_table(("extension", "state", "events", "erasures"), rows)
    else:
        warn("There is no extension but the built-in ones.")


@app.command()
def remove(
    name: Annotated[str, typer.Argument(metavar="NAME")],
    config_path: ConfigOption = None,
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
) -> None:
    """Stop keeping events for an extension that you no longer run, and drop those that it is owed."""

    async def unsubscribe(db: Database, config: Config) -> int:
        if (dropped := await db.write(event_queue.unsubscribe, clean(name))) is None:
            raise NotFoundError(f"The store keeps no events for {name}. See `agentloop extensions list`.")
        await finish_rewrites(db)
        if name in config.extensions:
            warn(f"The configuration still names {name}, so events are kept for it again from the next start.")
        return dropped

    if not yes and sys.stdin.isatty():
        typer.confirm(f"{name} will never hear of the events that it is owed. Drop them?", abort=True, err=True)
    say(f"Removed {name}, and dropped {counted(with_store(config_path, unsubscribe), 'event')}.")
