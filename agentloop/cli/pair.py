"""`agentloop pair …`."""

import time
from dataclasses import asdict
from typing import Annotated

import typer

from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_table, warn
from agentloop.cli.store import in_store, with_store
from agentloop.config import Config
from agentloop.platform import members, pairing
from agentloop.platform.channel import AccessSettings
from agentloop.storage.database import Database
from agentloop.text import duration, iso

app = typer.Typer(help="Let people in on Telegram and Slack. It takes effect at once.", no_args_is_help=True)


@app.command("list")
def list_(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the requests that wait, and everyone who is let in."""
    now = time.time()

    async def read(db: Database, config: Config) -> tuple[list[pairing.Request], list[members.Member], list[str]]:
        # The store has what the last start let in, and the configuration what the next one will.
        opened = set(await db.read(members.open_channels))
        for name, settings in config.channels.items():
            if isinstance(settings, AccessSettings) and members.ANYONE in settings.allow_from:
                opened.add(name)
        return await db.read(pairing.waiting, now), await db.read(members.everyone), sorted(opened)

    requests, known, open_to_all = with_store(config_path, read)
    if as_json:
        waiting = [
            {"person": each.person, "name": each.name, "code": each.code, "expires_at": iso(each.expires_at)}
            for each in requests
        ]
        say_json([*waiting, *map(asdict, [*map(members.anyone_on, open_to_all), *known])])
        return
    rows = [
        (each.person, each.name or "", f"code {each.code}, for {duration(each.expires_at - now)}") for each in requests
    ]
    rows += [(members.anyone_on(each).person, "", "anyone is let in, as a member") for each in open_to_all]
    rows += [
        (each.person, each.name or "", f"{each.role}, {'paired' if each.paired else 'in the configuration'}")
        for each in known
    ]
    if rows:
        say_table(("PERSON", "NAME", "STATE"), rows)
    else:
        warn("Nobody has asked yet. Whoever writes to the bot gets a code.")


@app.command()
def approve(
    code: Annotated[str, typer.Argument(help="The code that the bot gave them.")],
    owner: Annotated[bool, typer.Option("--owner", help="Make them an owner, not a member.")] = False,
    config_path: ConfigOption = None,
) -> None:
    """Let in the person who was given a code."""
    member = in_store(config_path, lambda tx: pairing.approve(tx, code, "owner" if owner else "member", time.time()))
    say(f"{member.person}{f' ({member.name})' if member.name else ''} is now {'an owner' if owner else 'a member'}.")


@app.command()
def revoke(
    who: Annotated[str, typer.Argument(metavar="PERSON", help="channel:sender_id, or the code of a request.")],
    config_path: ConfigOption = None,
) -> None:
    """Withdraw a pairing, or turn down a request."""
    person, role = in_store(config_path, lambda tx: (found := pairing.revoke(tx, who), members.role_of(tx, found)))
    say(f"Revoked {person}.")
    if role:
        warn(f"The configuration still lets them in, as {'an owner' if role == 'owner' else 'a member'}.")
