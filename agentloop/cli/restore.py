"""`agentloop restore`."""

import asyncio
from pathlib import Path
from typing import Annotated

import typer

from agentloop import plugins
from agentloop.cli.output import ConfigOption, say, warn
from agentloop.clock import Clock
from agentloop.errors import ConfigError, StorageError
from agentloop.storage.sqlite import STORE_FILE
from agentloop.text import counted


def restore(
    backup: Annotated[Path, typer.Argument(metavar="FILE", help="A copy that `agentloop backup` made.")],
    config_path: ConfigOption = None,
) -> None:
    """Replace the store with a backup. The store that was there is kept."""
    from agentloop.admin.restoring import restore_backup

    config = plugins.read_config(config_path)
    if config.database_url:
        raise ConfigError("This restores only a SQLite store. For PostgreSQL, use pg_restore, into an empty database.")
    if not backup.is_file():
        raise StorageError(f"There is no file {backup}.")
    if backup.resolve() == (store := config.data_dir / STORE_FILE).resolve():
        raise ConfigError(f"{backup} is the store itself. Name a backup.")
    done = asyncio.run(restore_backup(config, backup, Clock()))
    say(f"Restored {store} from {backup}.")
    if done.replaced:
        warn(f"The old store is now {done.replaced}. Delete its folder once you are content: erasures do not reach it.")
    if done.erased_again:
        warn(f"Repeated {counted(len(done.erased_again), 'erasure')} that came after the backup.")
    for each in done.unmatched:
        warn(
            f"The erasure of {each.subject} (receipt {each.id}) matches no person in the backup, and was not repeated."
        )
    if not done.knows_erasures:
        warn("No receipts could be read from an old store. People erased since the backup are back: erase them again.")
    warn("Sessions, messages and facts that were deleted since the backup are back.")
