"""`agentloop retention`."""

from dataclasses import asdict, astuple
from datetime import UTC, datetime
from typing import Annotated

import typer

from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_table, warn
from agentloop.cli.store import with_store
from agentloop.clock import Clock
from agentloop.config import Config
from agentloop.config.schema import MOST_RETENTION_DAYS
from agentloop.errors import ConfigError
from agentloop.storage.database import Database
from agentloop.text import counted

_DAYS = typer.Option("--days", min=1, max=MOST_RETENTION_DAYS, help="Try this number in place of `retention_days`.")


def retention(
    days: Annotated[int | None, _DAYS] = None, as_json: JsonOption = False, config_path: ConfigOption = None
) -> None:
    """Show what `retention_days` would remove. Nothing is removed."""
    from agentloop.extensions.retention import due, state

    async def show(db: Database, config: Config) -> None:
        if (kept := days or config.retention_days) is None:
            raise ConfigError("`retention_days` is not set, so every message is kept. Try a number with --days.")
        now = Clock().now()
        before = now - kept * due.DAY_SECONDS
        found = [it async for each in due.due_sessions(db, before, now) if (it := await db.read(due.extent, each))]
        total, date = sum(each.messages for each in found), datetime.fromtimestamp(int(before), UTC)
        if as_json:
            say_json({"days": kept, "before": date.isoformat(), "messages": total, "sessions": [*map(asdict, found)]})
        else:
            if found:
                say_table(("SESSION", "MESSAGES", "FILES", "SUMMARIES"), [astuple(each) for each in found])
            say(
                f"Keeping {counted(kept, 'day')} would remove {counted(total, 'message')} from before {date:%F %R} UTC."
            )
        if config.retention_days and (await db.read(state.load, now)).at(now).doubted_at:
            warn("The clock is days ahead of when retention last ran, so the agent waits a day before it believes it.")

    with_store(config_path, show)
