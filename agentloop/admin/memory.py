"""Long-term memory, as the operator or the embedding program sees it: across all people."""

from typing import Any

import anyio

from agentloop.admin import erasure, export
from agentloop.extensions.memory import facts, people
from agentloop.extensions.memory.facts import Fact
from agentloop.extensions.memory.flush import FlushReport
from agentloop.extensions.memory.hits import Hit
from agentloop.extensions.memory.scope import of_person, scope_of
from agentloop.extensions.memory.service import MemoryService
from agentloop.sessions import erasures
from agentloop.sessions import session as sessions
from agentloop.sessions.erasures import Erasure, Reason
from agentloop.storage.database import Tx
from agentloop.text import clean, clean_id


class Memory:
    def __init__(self, service: MemoryService, channel: str = "") -> None:
        """A name with no colon is that of a session or a person on `channel`."""
        self._channel = channel
        self._service = service
        self._db = service.db
        self._config = service.config
        self._clock = service.clock

    async def search(self, query: str, *, session: str, limit: int = 10) -> list[Hit]:
        """What `recall` would find from the session with this key, best first."""
        return await self._service.finder.find(self._key(session), clean(query), limit, thorough=True)

    async def facts(self, *, person: str | None = None, session: str | None = None) -> list[Fact]:
        """The current ones: a person's in every project, those that a session sees, or everyone's."""

        person = person and sessions.full_name(person, self._channel)

        def read(tx: Tx) -> list[Fact]:
            found = facts.belonging_to(tx, of_person(tx, people.checked(person), "")) if person else facts.everyones(tx)
            if session is None:
                return [each for each in found if not each.superseded]
            scope = scope_of(tx, sessions.require(tx, self._key(session)), self._config.project)
            return [each for each in found if scope and facts.is_visible(each, scope)]

        return await self._db.read(read)

    async def forget(self, fact: str, *, person: str | None = None) -> Fact:
        """One fact, named by its number or by words of it."""
        found = facts.named(await self.facts(person=person), fact)
        await self._db.write(facts.forget, found, self._clock.now())
        return found

    async def flush(self, *, failed_too: bool = True) -> FlushReport:
        """Extract facts now from all that waits."""
        return await self._service.flush(failed_too=failed_too)

    async def index(self, session: str) -> None:
        """Make a session's messages searchable now, rather than in the background or at the first search."""
        await self._service.index(self._key(session))

    async def link(self, one: str, other: str) -> list[str]:
        """Make one person of two identities, and return all of that person's."""
        return await self._db.write(people.link, people.checked(one), people.checked(other))

    async def export(self, person: str) -> dict[str, Any]:
        data = await self._db.read(export.stored_data, people.checked(person))
        return data | {"files": await anyio.to_thread.run_sync(export.own_files, self._config, data["identities"])}

    async def erase(self, person: str, *, reason: Reason = "request") -> Erasure:
        """The person under all their linked identities. It cannot be undone."""
        return await erasure.erase(self._db, self._config, self._clock, people.checked(person), reason)

    async def receipts(self) -> list[Erasure]:
        return await self._db.read(erasures.every)

    def _key(self, session: str) -> str:
        return clean_id(sessions.full_name(session, self._channel))
