"""`agentloop memory …`."""

import json
import sys
from collections.abc import Iterator
from dataclasses import asdict
from typing import Annotated, Any

import typer

from agentloop.admin.export import fact_record
from agentloop.admin.memory import Memory
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_json_line, say_table, warn
from agentloop.cli.store import with_memory, with_store
from agentloop.context.history import local_time
from agentloop.errors import ConfigError
from agentloop.extensions import event_queue
from agentloop.extensions.memory.hits import Hit
from agentloop.sessions.erasures import Erasure, Reason, subject_of
from agentloop.text import clean, iso

_SHOWN_TOKENS = 60
_PERSON = typer.Option("--person", metavar="ID", help="channel:sender_id, such as cli:user.")
app = typer.Typer(help="Search, list, export and forget what is remembered.", no_args_is_help=True)


@app.command(context_settings={"ignore_unknown_options": True})
def search(
    query: Annotated[str | None, typer.Argument(help="With none, each line of standard input is a query.")] = None,
    session: Annotated[str, typer.Option(metavar="KEY", help="Search as from this session.")] = "cli:default",
    limit: Annotated[int, typer.Option(min=1, max=1000, metavar="N")] = 10,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show what `recall` would find, best first."""

    async def answer(memory: Memory) -> None:
        for text in _lines() if query is None else [clean(query)]:
            hits = await memory.search(text, session=session, limit=limit)
            if as_json:
                say_json_line(json.dumps({"query": text, "hits": [*map(_hit_record, hits)]}, ensure_ascii=False))
            elif hits:
                say("\n".join(f"{each.session} {each.line(text, _SHOWN_TOKENS)}" for each in hits))
            else:
                warn("Nothing was found.")

    with_memory(config_path, answer)


@app.command("list")
def list_(
    person: Annotated[str | None, _PERSON] = None,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Only those that this session sees.")] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """List the current facts."""
    known = with_memory(config_path, lambda memory: memory.facts(person=person, session=session))
    if as_json:
        say_json([fact_record(each) for each in known])
    elif known:
        rows = [
            (each.id, each.owner, each.project or "all", each.type + "*" * each.pinned, each.text) for each in known
        ]
        say_table(("ID", "OF", "PROJECT", "TYPE", "TEXT"), rows)
    else:
        warn("There are no facts.")


@app.command()
def forget(
    fact: Annotated[str | None, typer.Argument(help="A fact's id, or words of it.")] = None,
    person: Annotated[str | None, _PERSON] = None,
    everything: Annotated[bool, typer.Option("--all", help="Erase the person: all that they ever said.")] = False,
    reason: Annotated[Reason, typer.Option(case_sensitive=False, help="For the receipt.")] = "request",
    yes: Annotated[bool, typer.Option("--yes", "-y", help="Do not ask.")] = False,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Forget one fact, or erase a person. It is safe while `serve` runs."""
    if fact and not everything:
        say(f"Forgot fact {with_memory(config_path, lambda memory: memory.forget(fact, person=person)).id}.")
        return
    if fact or not (everything and person):
        raise ConfigError("Name a fact, or give --person ID --all.")
    if not yes:
        if not sys.stdin.isatty():
            raise ConfigError("Erasing a person cannot be undone. Add --yes.")
        typer.confirm(f"Erase all that {person} ever said, under every linked identity?", abort=True, err=True)
    receipt = with_memory(config_path, lambda memory: memory.erase(person, reason=reason))
    if as_json:
        say_json(receipt_record(receipt))
    elif any(receipt.counts.values()):
        say(f"Erased {person}. {receipt_text(receipt)}")
    else:
        say(f"Nothing was stored for {person}. Receipt {receipt.id} says so.")
    for each in with_store(config_path, lambda db, _: db.read(event_queue.backlogs)):
        if each.erasures:
            warn(
                f"The extension {each.extension} keeps what it has until it hears of this, which it does when it runs."
            )


@app.command()
def export(person: Annotated[str, _PERSON], config_path: ConfigOption = None, as_json: JsonOption = True) -> None:
    """Print all that is stored about a person, as JSON."""
    say_json(with_memory(config_path, lambda memory: memory.export(person)))


@app.command()
def flush(config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """Extract facts now from the turns that wait. This calls the helper model."""
    report = with_memory(config_path, Memory.flush)
    if as_json:
        say_json({"sent": report.sent, "failed": report.failed, "facts": report.facts})
    else:
        say(str(report))
    raise typer.Exit(int(bool(report.failed)))


@app.command()
def receipts(
    person: Annotated[str | None, _PERSON] = None, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """List the receipts of erasures."""
    found = [
        each for each in with_memory(config_path, Memory.receipts) if not person or each.subject == subject_of(person)
    ]
    if as_json:
        say_json([receipt_record(each) for each in found])
    elif found:
        rows = [(each.id, local_time(each.erased_at), each.subject, each.reason, _deleted(each)) for each in found]
        say_table(("ID", "WHEN", "SUBJECT", "REASON", "DELETED"), rows)
    else:
        warn("There are no receipts.")


def receipt_record(receipt: Erasure) -> dict[str, Any]:
    return asdict(receipt) | {"erased_at": iso(receipt.erased_at)}


def receipt_text(receipt: Erasure) -> str:
    return f"Receipt {receipt.id}: {_counts(receipt)}."


def _deleted(receipt: Erasure) -> str:
    note = "UNFINISHED: the text may be in the store's files until the next start. " if receipt.rewrite_pending else ""
    return note + _counts(receipt)


def _counts(receipt: Erasure) -> str:
    return ", ".join(f"{table.replace('_', ' ')} {count:,}" for table, count in receipt.counts.items())


def _lines() -> Iterator[str]:
    return (clean(line.decode("utf-8-sig", "replace").rstrip("\r\n")) for line in sys.stdin.buffer)


def _hit_record(hit: Hit) -> dict[str, Any]:
    timestamp = None if hit.timestamp is None else iso(hit.timestamp)
    return {
        "kind": hit.kind,
        "id": hit.id,
        "session": hit.session,
        "timestamp": timestamp,
        "speaker": hit.speaker,
        "text": hit.text,
    }
