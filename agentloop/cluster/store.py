"""Opens a PostgreSQL store, with the job queue that hands its sessions out."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from agentloop.bus import inbox
from agentloop.bus.expiry import EXPIRE_EVERY_SECONDS, Expiring
from agentloop.cluster import job_queue, remote_replies
from agentloop.cluster.worker import announce_stop
from agentloop.dispatch.recovery import WorkerLeft
from agentloop.storage.database import Database, Tx
from agentloop.storage.postgres import open_postgres


@asynccontextmanager
async def open_shared(url: str) -> AsyncIterator[Database]:
    async with open_postgres(url, job_queue.install) as db:
        db.triggers.add(inbox.Unheld, _hand_out, is_local=True)
        db.triggers.add(inbox.StopRequested, announce_stop, is_local=True)
        db.triggers.add(WorkerLeft, lambda tx, left: remote_replies.post_for(tx, left.worker))
        db.triggers.add(Expiring, lambda tx, hour: remote_replies.expire(tx, hour.now - EXPIRE_EVERY_SECONDS))
        yield db


def _hand_out(tx: Tx, unheld: inbox.Unheld) -> None:
    """The more of its sender's messages wait, the later it goes, so that a flood starves nobody."""
    waiting = inbox.waiting_from(tx, unheld.person) + unheld.is_arriving if unheld.person else 1
    job_queue.enqueue(tx, unheld.session, 1 - waiting)
