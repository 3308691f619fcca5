"""Long-term memory, as the operator or the embedding program sees it: across all people."""

from collections.abc import Callable
from typing import Any

import anyio

from agentloop.clock import Clock
from agentloop.config import Config, Role
from agentloop.errors import NotFoundError, SessionError
from agentloop.memory import erasure, export, facts, people
from agentloop.memory.facts import Fact
from agentloop.memory.finder import Finder
from agentloop.memory.flush import Flusher, FlushReport
from agentloop.memory.hits import Hit
from agentloop.memory.intake import Intake
from agentloop.memory.notebook import Notebook
from agentloop.memory.scope import of_person, scope_of
from agentloop.providers.pool import ModelPool
from agentloop.sessions import erasures
from agentloop.sessions import session as sessions
from agentloop.sessions.erasures import Erasure, Reason
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.text import clean, clean_id


class Memory:
    def __init__(
        self, db: Database, worker: Worker, config: Config, clock: Clock, models: Callable[[], ModelPool]
    ) -> None:
        self.db = db
        self.config = config
        self.clock = clock
        self.project = config.project
        self.intake = Intake(db, worker, config, clock)
        self.finder = Finder(db, self.intake, config, clock)
        self.flusher = Flusher(db, worker, config, clock, models)
        self.flushes_under_way = 0

    def notebook(self, session: str, person: str, role: Role) -> Notebook:
        return Notebook(self.db, self.clock, self.project, session, person, role)

    async def search(self, query: str, *, session: str, limit: int = 10) -> list[Hit]:
        """What `recall` would find from the session with this key, best first."""
        return await self.finder.find(clean_id(session), clean(query), limit, thorough=True)

    async def facts(self, *, person: str | None = None, session: str | None = None) -> list[Fact]:
        """The current ones: a person's in every project, those that a session sees, or everyone's."""

        def read(tx: Tx) -> list[Fact]:
            found = facts.belonging_to(tx, of_person(tx, people.checked(person), "")) if person else facts.everyones(tx)
            if session is None:
                return [each for each in found if not each.superseded]
            scope = scope_of(tx, sessions.require(tx, clean_id(session)), self.project)
            return [each for each in found if scope and facts.is_visible(each, scope)]

        return await self.db.read(read)

    async def forget(self, fact: str, *, person: str | None = None) -> Fact:
        """One fact, named by its number or by words of it."""
        found = facts.matching(await self.facts(person=person), fact)
        if not found:
            raise NotFoundError("No fact matches that.")
        if len(found) > 1:
            raise SessionError(f"Several facts match. Name one: {', '.join(str(each.id) for each in found[:20])}.")
        await self.db.write(facts.forget, found[0], self.clock.now())
        return found[0]

    async def flush(self, *, failed_too: bool = True) -> FlushReport:
        """Extract facts now from all that waits."""
        self.flushes_under_way += 1
        try:
            await self.intake.catch_up()
            await self.db.write(self.flusher.hurry, failed_too=failed_too)
            return await self.flusher.flush()
        finally:
            self.flushes_under_way -= 1

    async def link(self, one: str, other: str) -> list[str]:
        """Make one person of two identities, and return all of that person's."""
        return await self.db.write(people.link, people.checked(one), people.checked(other))

    async def export(self, person: str) -> dict[str, Any]:
        data = await self.db.read(export.stored_data, people.checked(person))
        return data | {"files": await anyio.to_thread.run_sync(export.own_files, self.config, data["identities"])}

    async def erase(self, person: str, *, reason: Reason = "request") -> Erasure:
        """The person under all their linked identities. It cannot be undone."""
        return await erasure.erase(self.db, self.config, self.clock, people.checked(person), reason)

    async def receipts(self) -> list[Erasure]:
        return await self.db.read(erasures.every)
