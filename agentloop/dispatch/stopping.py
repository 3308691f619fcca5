"""What `/stop` reaches, and how it is stopped."""

import asyncio
from collections.abc import Callable

import anyio

from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.bus.replies import Replies
from agentloop.errors import SessionError, StorageError
from agentloop.events import STOPPED
from agentloop.sessions.session import Session
from agentloop.storage.database import Database, Tx

_STOP_WAIT_SECONDS = 1

Interrupt = Callable[[str, int], asyncio.Event | None]


async def stop_turn(db: Database, replies: Replies, interrupt: Interrupt, asking: Entry, session: Session) -> bool:
    def mark(tx: Tx) -> list[Entry]:
        for target in (targets := _targets(tx, asking, session, asking.id)):
            if target.session != session.key:
                tx.require_exclusive()
            inbox.request_stop(tx, target, by=asking)
        return targets

    try:
        # A command that is not running found no room in the store, for itself or for its claim.
        targets = await db.write_in([session.key], mark) if asking.running else None
    except StorageError:
        targets = None
    if targets is None:
        return await _stop_in_memory(db, replies, interrupt, asking, session)
    with anyio.move_on_after(_STOP_WAIT_SECONDS):
        for ended in [interrupt(target.session, target.id) for target in targets]:
            if ended:
                await ended.wait()
    return bool(targets)


async def _stop_in_memory(
    db: Database, replies: Replies, interrupt: Interrupt, asking: Entry, session: Session
) -> bool:
    def look(tx: Tx) -> tuple[int, list[Entry]]:
        sent_after = asking.id or inbox.last_id(tx)
        return sent_after, _targets(tx, asking, session, sent_after)

    by, targets = await db.read(look)
    for target in targets:
        replies.unsaved_stops.stopped_by.setdefault(target.id, by)
        if target.worker == replies.worker.id:
            replies.callers.pass_on(target.id, STOPPED)
        interrupt(target.session, target.id)
    if any(each.running and each.worker != replies.worker.id for each in targets):
        raise StorageError("The store cannot be written, so what runs in another process will stop once it can.")
    return bool(targets)


def _targets(tx: Tx, asking: Entry, session: Session, last_id: int) -> list[Entry]:
    head = inbox.head(tx, session.key)
    own = [head if head and head.running else None, inbox.next_turn(tx, session.key)]
    # A stop never reaches a message that was sent after it.
    found = [each for each in own if each and each.id <= last_id and not each.stopped_by][:1]
    # A result that still waits is noted in the transcript, and sets nothing more off.
    found += [each for each in inbox.background_work(tx, session.key) if not each.stopped_by and each not in found]
    targets = [each for each in found if not session.is_group or asking.role == "owner" or each.person == asking.person]
    if found and not targets:
        raise SessionError("Only its sender or an owner can stop this turn.")
    return targets
