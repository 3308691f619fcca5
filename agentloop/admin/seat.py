"""What a front end for the operator needs for its own chat."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

import anyio

from agentloop.admin.parts import Parts
from agentloop.bus import inbox, outbox
from agentloop.errors import StorageError
from agentloop.extensions.subagents import subagents
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.storage import workers
from agentloop.storage.database import Tx

_REPLIES_COMPARED = 200


@dataclass(frozen=True, slots=True)
class Activity:
    session_id: int | None
    """It changes when the session is deleted or erased."""
    last_id: int
    """Of the transcript's newest message, or 0."""
    mark: str
    """It changes whenever the transcript or its live window does."""
    is_busy: bool
    queued: list[str]
    """Messages that have yet to enter the transcript."""
    tasks: list[str]
    has_mail: bool


@asynccontextmanager
async def attending(parts: Parts, key: str) -> AsyncIterator[None]:
    """Within this, every worker knows that an owner can answer requests for approval in this chat."""
    await parts.db.write(workers.attend, parts.worker.id, key)
    try:
        yield
    finally:
        with anyio.CancelScope(shield=True), suppress(StorageError):
            await parts.db.write(workers.attend, parts.worker.id, parts.worker.attended_session)


async def activity(parts: Parts, key: str) -> Activity:
    def read(tx: Tx) -> Activity:
        session = sessions.find(tx, key)
        last_id = transcript.last_id(tx, session.id) if session else 0
        marks = (session.revision, session.cleared_to, session.summarised_to) if session else ()
        return Activity(
            session_id=session.id if session else None,
            last_id=last_id,
            mark=".".join(map(str, (last_id, *marks))),
            is_busy=inbox.waiting(tx, key) > 0,
            queued=inbox.unstarted_texts(tx, key),
            tasks=[each.task for each in subagents.unfinished(tx, key)],
            has_mail=outbox.waiting(tx, key) > 0,
        )

    return await parts.db.read(read)


async def has_replied(parts: Parts, key: str, text: str) -> bool:
    """Whether the transcript holds this as one of its latest replies."""
    sql = """SELECT 1 FROM (SELECT content FROM messages WHERE session_id = (SELECT id FROM sessions WHERE key = ?)
             AND role = 'assistant' ORDER BY id DESC LIMIT ?) latest WHERE content = ?"""
    return bool(await parts.db.read(lambda tx: tx.value(sql, key, _REPLIES_COMPARED, text)))
