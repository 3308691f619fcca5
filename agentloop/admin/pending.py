"""What waits for the operator, or for its time: approvals, pairing requests, schedules and messages set aside."""

from dataclasses import dataclass

from agentloop.admin.paging import FETCHED, PAGE, Page, page_at, page_of
from agentloop.admin.parts import Parts
from agentloop.config import Role
from agentloop.errors import NotFoundError
from agentloop.extensions.approvals import approvals
from agentloop.extensions.schedules import schedules
from agentloop.extensions.schedules.schedules import Schedule
from agentloop.platform import pairing
from agentloop.platform.members import Member, anyone_on, everyone, open_channels
from agentloop.sessions.transcript import END, SetAside
from agentloop.storage.database import Row, Tx

_QUOTED_CHARACTERS = 600


@dataclass(frozen=True, slots=True)
class Question:
    """A call that waits for approval."""

    id: int
    chat: str
    text: str
    seconds_left: float


@dataclass(frozen=True, slots=True)
class Attention:
    questions: list[Question]
    """The oldest ones."""
    pairing_requests: int


@dataclass(frozen=True, slots=True)
class Unanswered:
    id: int
    session: str
    person: str | None
    text: str
    sent_at: float | None
    why: SetAside


async def attention(parts: Parts) -> Attention:
    def read(tx: Tx) -> Attention:
        waiting = approvals.oldest_open(tx, now, PAGE)
        questions = [Question(each.id, each.chat, each.question, each.expires_at - now) for each in waiting]
        return Attention(questions, len(pairing.waiting(tx, now)))

    now = parts.clock.now()
    return await parts.db.read(read)


async def answer(parts: Parts, approval_id: int, approved: bool) -> None:
    await parts.db.write(approvals.answer, approval_id, approved, parts.clock.now())


async def pairing_requests(parts: Parts) -> list[pairing.Request]:
    return await parts.db.read(pairing.waiting, parts.clock.now())


async def members(parts: Parts, skipped: int) -> Page[Member]:
    """The first page begins with the channels that let anyone in."""

    def read(tx: Tx) -> Page[Member]:
        page = page_at(everyone(tx, FETCHED, skipped), skipped)
        return page if skipped else Page([*map(anyone_on, open_channels(tx)), *page.items], page.next)

    return await parts.db.read(read)


async def let_in(parts: Parts, code: str, role: Role) -> None:
    await parts.db.write(pairing.approve, code, role, parts.clock.now())


async def turn_down(parts: Parts, code: str) -> None:
    await parts.db.write(pairing.turn_down, code, parts.clock.now())


async def shut_out(parts: Parts, person: str, role: Role | None = None) -> None:
    """Withdraw a pairing of that role. With no role, it is whatever pairing or request the person has."""
    if role:
        await parts.db.write(pairing.withdraw, person, role)
    else:
        await parts.db.write(pairing.revoke, person)


async def scheduled(parts: Parts, before: int = END) -> Page[Schedule]:
    """The newest first."""
    sql = "SELECT * FROM schedules WHERE id < ? ORDER BY id DESC LIMIT ?"
    return await parts.db.read(lambda tx: page_of(tx.rows(sql, before, FETCHED), schedules.from_row))


async def cancel_schedule(parts: Parts, schedule_id: int) -> None:
    if not await parts.db.write(schedules.remove, schedule_id):
        raise NotFoundError(f"There is no schedule {schedule_id}.")


async def set_aside(parts: Parts, before: int = END) -> Page[Unanswered]:
    """The newest first. A schedule's turn that had nothing to say is set aside too, but is no fault."""

    def item(row: Row) -> Unanswered:
        return Unanswered(row["id"], row["key"], row["person"], row["text"], row["sent_at"], row["set_aside"])

    sql = f"""SELECT m.id, m.person, m.sent_at, m.set_aside, SUBSTR(m.content, 1, {_QUOTED_CHARACTERS}) AS text, s.key
              FROM messages m JOIN sessions s ON s.id = m.session_id
              WHERE m.set_aside <> 'silent' AND m.role = 'user' AND m.id < ? ORDER BY m.id DESC LIMIT ?"""
    return await parts.db.read(lambda tx: page_of(tx.rows(sql, before, FETCHED), item))
