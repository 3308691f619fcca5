"""Opens whichever database is configured."""

from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from pathlib import Path

from agentloop.errors import ConfigError
from agentloop.storage.database import Database
from agentloop.storage.sqlite import open_sqlite


def open_store(data_dir: Path, database_url: str | None) -> AbstractAsyncContextManager[Database]:
    if database_url is None:
        return open_sqlite(data_dir)
    if find_spec("psycopg") is None:
        raise ConfigError('`database_url` needs the extra `postgres`. In a checkout: pip install ".[postgres]"')
    from agentloop.storage.postgres import open_postgres

    return open_postgres(database_url)
