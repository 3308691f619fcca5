"""Tool calls that wait for an owner's answer."""

from dataclasses import dataclass

from agentloop.admin.paging import PAGE
from agentloop.clock import Clock
from agentloop.extensions.approvals import approvals
from agentloop.storage.database import Database


@dataclass(frozen=True, slots=True)
class WaitingCall:
    id: int
    chat: str
    text: str
    seconds_left: float


class WaitingCalls:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock

    async def pending(self) -> list[WaitingCall]:
        """The oldest ones."""
        waiting = await self._db.read(approvals.oldest_open, now := self._clock.now(), PAGE)
        return [WaitingCall(each.id, each.chat, each.question, each.expires_at - now) for each in waiting]

    async def answer(self, call_id: int, approved: bool) -> None:
        await self._db.write(approvals.answer, call_id, approved, self._clock.now())
