"""Opens the configured store for the length of one command. That is safe beside running processes."""

import asyncio
import functools
from collections.abc import Awaitable, Callable
from contextlib import AsyncExitStack
from pathlib import Path

from agentloop import plugins
from agentloop.admin.archive import Archive
from agentloop.admin.memory import Memory
from agentloop.clock import Clock
from agentloop.config import Config
from agentloop.dispatch.recovery import registered_worker, release_dead_workers
from agentloop.extensions.memory.service import MemoryService
from agentloop.providers.pool import ModelPool
from agentloop.storage.database import Database, T
from agentloop.storage.workers import Worker
from agentloop.store import open_store


def with_store(config_path: Path | None, use: Callable[[Database, Config], Awaitable[T]]) -> T:
    async def run() -> T:
        async with open_store(config.data_dir, config.database_url) as db:
            return await use(db, config)

    config = plugins.read_config(config_path)
    return asyncio.run(run())


def with_archive(config_path: Path | None, use: Callable[[Archive], Awaitable[T]]) -> T:
    return with_store(config_path, lambda db, config: use(Archive(db, config.data_dir, Clock())))


def with_memory(config_path: Path | None, use: Callable[[Memory], Awaitable[T]]) -> T:
    async def run(db: Database, config: Config) -> T:
        async with registered_worker(db, Worker()) as worker, AsyncExitStack() as stack:
            await release_dead_workers(db, worker)

            @functools.cache
            def models() -> ModelPool:
                stack.push_async_callback((pool := ModelPool(config, Clock())).aclose)
                return pool

            return await use(Memory(MemoryService(db, worker, config, Clock(), models)))

    return with_store(config_path, run)
