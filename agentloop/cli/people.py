"""`agentloop people …`."""

from typing import Annotated

import typer

from agentloop.admin.people import People
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, warn
from agentloop.cli.store import with_store

Identity = Annotated[str, typer.Argument(metavar="ID", help="channel:sender_id. /status shows it.")]
app = typer.Typer(help="Make one person of someone's identities on several channels.", no_args_is_help=True)


@app.command()
def link(one: Identity, other: Identity, config_path: ConfigOption = None) -> None:
    """Let two identities share their memory. Their roles stay apart."""
    together = with_store(config_path, lambda db, _: People(db).link(one, other))
    say(f"{' and '.join(together)} are now one person.")


@app.command()
def unlink(person: Identity, config_path: ConfigOption = None) -> None:
    """Make an identity a person of its own again. It keeps what was said under it."""
    with_store(config_path, lambda db, _: People(db).unlink(person))
    say(f"Unlinked {person}.")


@app.command("list")
def list_(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List everyone who has a direct chat or a link, one person to a line."""
    found = with_store(config_path, lambda db, _: People(db).everyone())
    if as_json:
        say_json([{"identities": each} for each in found])
    elif found:
        say("\n".join(", ".join(each) for each in found))
    else:
        warn("Nobody has spoken yet.")
