"""`agentloop pair …`."""

import time
from collections.abc import Awaitable, Callable
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from agentloop.admin.pairing import Pairing
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_table, warn
from agentloop.cli.store import with_store
from agentloop.clock import Clock
from agentloop.platform.members import ANYONE, Member
from agentloop.platform.pairing import PairingRequest
from agentloop.storage.database import T
from agentloop.text import duration, iso

app = typer.Typer(help="Let people in on a chat platform. It takes effect at once.", no_args_is_help=True)


@app.command("list")
def list_(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List the requests that wait, and everyone who is let in."""

    async def read(pairing: Pairing) -> tuple[list[PairingRequest], list[Member]]:
        pages = [await pairing.members()]
        while cursor := pages[-1].next:
            pages.append(await pairing.members(cursor))
        return await pairing.requests(), [each for page in pages for each in page.items]

    now, (requests, known) = time.time(), _with_pairing(config_path, read)
    if as_json:
        waiting = [
            {"person": each.person, "name": each.name, "code": each.code, "expires_at": iso(each.expires_at)}
            for each in requests
        ]
        say_json([*waiting, *map(asdict, known)])
        return
    rows = [
        (each.person, each.name or "", f"code {each.code}, for {duration(each.expires_at - now)}") for each in requests
    ]
    rows += [(each.person, each.name or "", _state(each)) for each in known]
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
    member = _with_pairing(config_path, lambda pairing: pairing.approve(code, "owner" if owner else "member"))
    say(f"{member.person}{f' ({member.name})' if member.name else ''} is now {'an owner' if owner else 'a member'}.")


@app.command()
def revoke(
    who: Annotated[str, typer.Argument(metavar="PERSON", help="channel:sender_id, or the code of a request.")],
    config_path: ConfigOption = None,
) -> None:
    """Withdraw a pairing, or turn down a request."""
    person = _with_pairing(config_path, lambda pairing: pairing.revoke(who))
    say(f"Revoked {person}.")
    if role := _with_pairing(config_path, lambda pairing: pairing.role_of(person)):
        warn(f"The configuration still lets them in, as {'an owner' if role == 'owner' else 'a member'}.")


def _with_pairing(config_path: Path | None, use: Callable[[Pairing], Awaitable[T]]) -> T:
    return with_store(config_path, lambda db, config: use(Pairing(db, config, Clock())))


def _state(member: Member) -> str:
    if member.person.partition(":")[2] == ANYONE:
        return "anyone is let in, as a member"
    return f"{member.role}, {'paired' if member.paired else 'in the configuration'}"
