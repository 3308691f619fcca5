"""`agentloop experience …`."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Annotated, TypeVar

import typer

from agentloop.cli.evaluation import eval_
from agentloop.cli.memory import receipt_record, receipt_text
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_table, warn
from agentloop.cli.store import with_store
from agentloop.clock import Clock
from agentloop.extensions.experience.case_store import CaseStore, case_record, case_text
from agentloop.extensions.memory import people
from agentloop.text import clean_id

T = TypeVar("T")
_TERMINAL = "cli:user"
Person = Annotated[str, typer.Option("--person", metavar="ID", help="Whose cases: channel:sender_id.")]
CaseId = Annotated[int, typer.Argument(metavar="CASE")]
app = typer.Typer(help="Read, correct and delete a person's cases, and measure their benefit.", no_args_is_help=True)


def _with_casebook(config_path: Path | None, person: str, use: Callable[[CaseStore], Awaitable[T]]) -> T:
    return with_store(config_path, lambda db, config: use(CaseStore(db, config, Clock(), people.checked(person))))


@app.command("list")
def list_(person: Person = _TERMINAL, config_path: ConfigOption = None, as_json: JsonOption = False) -> None:
    """List a person's cases, the newest first."""
    found = _with_casebook(config_path, person, CaseStore.export)["cases"]
    if as_json:
        say_json(found)
    elif found:
        rows = [
            (each["id"], each["status"] + ", on offer" * bool(each["offer"]), each["session"], each["objective"])
            for each in found
        ]
        say_table(("CASE", "STATUS", "SESSION", "OBJECTIVE"), rows)
    else:
        warn(f"{person} has no cases. --person names someone else.")


@app.command()
def show(
    case: CaseId, person: Person = _TERMINAL, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Show a case with its evidence."""
    found = _with_casebook(config_path, person, lambda book: book.show(case))
    if as_json:
        say_json(case_record(*found))
    else:
        say(case_text(*found))


@app.command()
def correct(
    case: CaseId,
    approach: Annotated[str, typer.Argument(help="What should be done instead.")],
    generation: Annotated[int | None, typer.Option(help="Refuse unless the case is still at this one.")] = None,
    person: Person = _TERMINAL,
    config_path: ConfigOption = None,
) -> None:
    """Mark a finished case as corrected, and request a new one in its place."""
    new = _with_casebook(config_path, person, lambda book: book.correct(case, approach, generation=generation))
    say(f"Case {case} is corrected. Case {new.id} supersedes it.")


@app.command()
def delete(
    case: CaseId, person: Person = _TERMINAL, config_path: ConfigOption = None, as_json: JsonOption = False
) -> None:
    """Delete a case, its evidence, its patterns and their items in banks."""
    receipt = _with_casebook(config_path, person, lambda book: book.delete(case))
    if as_json:
        say_json(receipt_record(receipt))
    else:
        say(f"Deleted case {case}. {receipt_text(receipt)}")


@app.command()
def export(
    person: Person = _TERMINAL,
    session: Annotated[str | None, typer.Option(metavar="KEY", help="Only this conversation of theirs.")] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = True,
) -> None:
    """Print a person's cases, patterns and banks as JSON."""
    say_json(_with_casebook(config_path, person, lambda book: book.export(session and clean_id(session))))


app.command("eval")(eval_)
