"""`agentloop import …`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from agentloop import plugins
from agentloop.cli.output import ConfigOption, say, say_table

app = typer.Typer(help="Bring over what another program has stored.", no_args_is_help=True)


@app.command()
def nanobot(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="nanobot's own, which holds config.json.")],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Report what would happen, and write nothing.")] = False,
    owner: Annotated[
        list[str] | None,
        typer.Option(metavar="ID", help="Your own id on a channel, such as telegram:12345. It can be repeated."),
    ] = None,
    workspace: Annotated[
        Path | None, typer.Option(metavar="PATH", help="nanobot's workspace, if it is not where config.json says.")
    ] = None,
    config_path: ConfigOption = None,
) -> None:
    """Bring over nanobot's sessions, memory, skills, cron jobs and configuration."""
    from rich.console import Console
    from rich.progress import MofNCompleteColumn, Progress

    from agentloop.importing.nanobot import import_nanobot
    from agentloop.importing.report import KINDS

    config = plugins.read_config(config_path)
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=Console(stderr=True)) as bar:
        report = asyncio.run(
            import_nanobot(
                config,
                folder,
                workspace=workspace,
                owners=owner or (),
                dry_run=dry_run,
                progress=lambda files: bar.track(files, description="Sessions"),
            )
        )
    rows = [(kind, report.added[kind], report.imported_before[kind]) for kind in KINDS]
    say_table(("", "TO IMPORT" if dry_run else "IMPORTED", "IMPORTED BEFORE"), rows)
    for heading, lines in (("Not carried", report.not_carried), ("Notes", report.notes)):
        if lines:
            say("\n- ".join([f"\n{heading}:", *lines]))
    if dry_run:
        say("\nThis was a dry run: nothing was written.")
    elif not report.added.total():
        say("\nNothing new was found.")
