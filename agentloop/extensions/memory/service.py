"""The parts of memory, put together."""

from collections.abc import Callable

import anyio

from agentloop.clock import Clock
from agentloop.config import Config, Role
from agentloop.extensions.memory import captures
from agentloop.extensions.memory.chat_facts import ChatFacts
from agentloop.extensions.memory.finder import Finder
from agentloop.extensions.memory.flush import Flusher, FlushReport
from agentloop.extensions.memory.intake import MemoryBacklog
from agentloop.providers.pool import ModelPool
from agentloop.storage.database import Database
from agentloop.storage.workers import Worker

_EXTRACTION_WAIT_SECONDS = 15
_POLL_SECONDS = 0.05


class MemoryService:
    def __init__(
        self, db: Database, worker: Worker, config: Config, clock: Clock, models: Callable[[], ModelPool]
    ) -> None:
        self.db = db
        self.config = config
        self.clock = clock
        self.project = config.project
        self.intake = MemoryBacklog(db, worker, config, clock)
        self.finder = Finder(db, self.intake, config, clock)
        self.flusher = Flusher(db, worker, config, clock, models)
        self.flushes_under_way = 0

    def chat_facts(self, session: str, person: str, role: Role) -> ChatFacts:
        return ChatFacts(self.db, self.clock, self.project, session, person, role, self._await_facts)

    async def index(self, session: str) -> None:
        await self.intake.catch_up(("s.key = ?", [session]))

    async def flush(self, *, failed_too: bool) -> FlushReport:
        self.flushes_under_way += 1
        try:
            await self.intake.catch_up()
            await self.db.write(self.flusher.hurry, failed_too=failed_too)
            return await self.flusher.flush()
        finally:
            self.flushes_under_way -= 1

    async def _await_facts(self, session: str) -> None:
        """Have the background extract what has just been said there, and wait for that."""
        await self.index(session)
        if self.config.memory.capture == "off":
            return
        with anyio.move_on_after(_EXTRACTION_WAIT_SECONDS):
            while await self.db.write(captures.hurry_session, session, self.clock.now()):
                await anyio.sleep(_POLL_SECONDS)
