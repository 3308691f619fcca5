"""`agentloop init`."""

import json
import sys
from importlib.resources import files
from typing import Annotated

import typer

from agentloop.cli.output import ConfigOption, say
from agentloop.config import default_config_path, find_config
from agentloop.errors import AgentLoopError
from agentloop.storage.files import private_file

_MODEL_LINES = "# model:\n#   name: openai/gpt-4o-mini"


def init(
    model: Annotated[
        str | None, typer.Option(metavar="NAME", help="Any litellm name, or local/<hub id or folder>.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace an existing file.")] = False,
    config_path: ConfigOption = None,
) -> None:
    """Write a configuration with the recommended settings."""
    path = find_config(config_path) or default_config_path()
    if path.exists() and not force:
        raise AgentLoopError(f"{path} exists already. Edit it, or pass --force to replace it.")
    if model is None and sys.stdin.isatty() and sys.stdout.isatty():
        question = "Model, such as openai/gpt-4o-mini (leave empty for the embedded one)"
        model = typer.prompt(question, default="", show_default=False, err=True)
    text = files("agentloop.config").joinpath("example.yaml").read_text(encoding="utf-8")
    if model and model.strip():
        text = text.replace(_MODEL_LINES, f"model:\n  name: {json.dumps(model.strip())}")
    path.parent.mkdir(parents=True, exist_ok=True)
    private_file(path).write_text(text, encoding="utf-8")
    say(f"Wrote {path}. Check it with `agentloop doctor`.")
