"""`agentloop usage`."""

import math
import time
from dataclasses import asdict
from typing import Annotated

import typer

from agentloop.cli.output import ConfigOption, JsonOption, say_json, say_table, warn
from agentloop.cli.store import with_archive
from agentloop.sessions.usage import Grouping
from agentloop.text import iso


def usage(
    by: Annotated[Grouping, typer.Option(case_sensitive=False, help="What each row is. Days are in UTC.")] = "model",
    days: Annotated[float | None, typer.Option(min=0, help="Only the last so many days.")] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Show tokens and cost."""
    since = -math.inf if days is None else time.time() - days * 86_400
    found = with_archive(config_path, lambda archive: archive.usage(by, since))
    groups = [(iso(label)[:10] if isinstance(label, int) else label, totals) for label, totals in found]
    if as_json:
        say_json([{by: label, "calls": totals.calls, **asdict(totals.usage)} for label, totals in groups])
    elif groups:
        rows = [
            (
                label or "-",
                each.calls,
                each.usage.input_tokens,
                each.usage.cached_tokens,
                each.usage.output_tokens,
                each.cost_text,
            )
            for label, each in groups
        ]
        say_table((by.upper(), "CALLS", "INPUT", "CACHED", "OUTPUT", "COST"), rows)
    else:
        warn("No model has been called yet.")
