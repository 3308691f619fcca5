"""`agentloop move`."""

import asyncio

from agentloop import plugins
from agentloop.cli.output import ConfigOption, say, warn
from agentloop.dispatch.recovery import release_dead_workers
from agentloop.errors import ConfigError, StorageError
from agentloop.storage.backup import migration_copies
from agentloop.storage.sqlite import STORE_FILE
from agentloop.store import open_store
from agentloop.text import counted


def move(config_path: ConfigOption = None) -> None:
    """Copy the SQLite store in `data_dir` to the empty database at `database_url`, and verify the copy."""
    config = plugins.read_config(config_path)
    if config.database_url is None:
        raise ConfigError("Set `database_url` to the PostgreSQL database to move to.")
    if not (store := config.data_dir / STORE_FILE).exists():
        raise StorageError(f"There is no store at {store}.")

    async def prepare() -> None:
        for url in (None, config.database_url):
            async with open_store(config.data_dir, url) as db:
                await release_dead_workers(db)

    asyncio.run(prepare())
    from agentloop.storage import moving

    total = moving.move(store, config.database_url, lambda table, rows: warn(f"{table}: {rows:,}") if rows else None)
    say(f"Moved and verified {counted(total, 'row')}.")
    if others := moving.left_behind(store):
        warn(f"These are not agentloop's, and were not moved: {', '.join(others)}.")
    for copy in migration_copies(store):
        warn(f"{copy} is an older copy of the store. Delete it too.")
    warn(f"{store} is no longer used. Delete it once you are content: erasing a person does not reach into it.")
