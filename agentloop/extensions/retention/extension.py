"""Looks once an hour, removes once a day, and rewrites the store's files at most once a week."""

from dataclasses import replace
from pathlib import Path

from loguru import logger

from agentloop.background import Background
from agentloop.bus import inbox
from agentloop.clock import Clock
from agentloop.extension import Extension
from agentloop.extensions.retention import state
from agentloop.extensions.retention.due import DAY_SECONDS
from agentloop.extensions.retention.removal import remove_older
from agentloop.extensions.retention.state import REWRITE_EVERY_SECONDS
from agentloop.storage import workers
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.text import counted

_LOOK_EVERY_SECONDS = 3600
_LEASE = "retention"


class RetentionExtension(Extension):
    name = "retention"

    def __init__(self, days: int, db: Database, worker: Worker, data_dir: Path, clock: Clock, jobs: Background) -> None:
        self._days = days
        self._db = db
        self._worker = worker
        self._data_dir = data_dir
        self._clock = clock
        self._jobs = jobs
        self._next_look = 0.0
        self._is_running = False

    async def tick(self) -> None:
        if self._is_running or self._clock.is_before(self._next_look, _LOOK_EVERY_SECONDS):
            return
        now = self._clock.now()
        self._next_look = now + _LOOK_EVERY_SECONDS
        if await self._db.read(self._has_work, now):
            self._is_running = True
            self._jobs.start("Retention", self._work, now)

    def _has_work(self, tx: Tx, now: float) -> bool:
        known = state.load(tx, now)
        present = known.at(now)
        return present.is_pass_due(self._days) or present.doubted_at != known.doubted_at or _is_rewrite_due(tx, now)

    async def _work(self, now: float) -> None:
        db = self._db
        try:
            if not await db.write(workers.acquire, _LEASE, self._worker.id):
                return
            await self._pass(now)
            if await db.read(_is_rewrite_due, now):
                await db.purge()
                await db.write(state.note_rewrite, now)
        finally:
            self._is_running = False
        # After a failure the lease stays here, and the next look tries again.
        await db.write(workers.release, _LEASE, self._worker.id)

    async def _pass(self, now: float) -> None:
        known = (await self._db.read(state.load, now)).at(now)
        await self._db.write(state.save, known)
        if known.doubted_at == now:
            logger.warning(
                "The clock is {:.0f} days ahead of when retention last ran. If that is wrong, set it within a day, "
                "after which messages are removed by it",
                (now - known.trusted_at) / DAY_SECONDS,
            )
        if known.is_pass_due(self._days):
            if removed := await remove_older(
                self._db, self._data_dir, known.trusted_at - self._days * DAY_SECONDS, now
            ):
                logger.info("Retention removed {}", counted(removed, "message"))
            await self._db.write(state.save, replace(known, passed_at=known.trusted_at, days=self._days))


def _is_rewrite_due(tx: Tx, now: float) -> bool:
    """Writers wait for a rewrite, so for up to a day it waits for a moment with no unanswered message."""
    late = now - state.load(tx, now).rewritten_at - REWRITE_EVERY_SECONDS
    return state.owes_rewrite(tx) and late >= 0 and (late >= DAY_SECONDS or not inbox.size(tx))
