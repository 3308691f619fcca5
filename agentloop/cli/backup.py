"""`agentloop backup`."""

import time
from pathlib import Path
from typing import Annotated

import typer

from agentloop import plugins
from agentloop.cli.output import ConfigOption, say, warn
from agentloop.errors import ConfigError, StorageError
from agentloop.storage.backup import back_up
from agentloop.storage.sqlite import STORE_FILE


def backup(
    named: Annotated[str, typer.Argument(metavar="PATH", help="A file, or a folder to put a dated one in.")] = ".",
    force: Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")] = False,
    config_path: ConfigOption = None,
) -> None:
    """Copy the store, also while `serve` runs. Prints the copy's path."""
    config = plugins.read_config(config_path)
    if config.database_url:
        raise ConfigError("This copies only a SQLite store. For PostgreSQL, use pg_dump.")
    if not (store := config.data_dir / STORE_FILE).exists():
        raise StorageError(f"There is no store at {store}.")
    target = Path(named)
    if named.endswith("/"):
        target.mkdir(parents=True, exist_ok=True)
    if target.is_dir():
        target /= time.strftime("agentloop-%Y%m%d-%H%M%S.db")
    if target.resolve().parent == store.resolve().parent and target.name.startswith(STORE_FILE):
        raise ConfigError(f"{target} is the store's own name. Choose another.")
    if target.exists() and not force:
        raise ConfigError(f"{target} exists. Add --force to replace it.")
    back_up(store, target)
    say(str(target))
    if target.resolve().is_relative_to(config.data_dir.resolve()):
        warn("The copy is in the data folder. Move it elsewhere: erasing a person does not reach into it.")
