"""What waits for the operator, or for its time: approvals, pairing requests, schedules and messages set aside."""

from dataclasses import dataclass

from agentloop.bus import pairing
from agentloop.bus.members import Member
from agentloop.config import Role
from agentloop.errors import NotFoundError
from agentloop.inspection.paging import FETCHED, PAGE, Page, page_of
from agentloop.loop import schedules
from agentloop.loop.parts import Parts
from agentloop.loop.timing import Timing
from agentloop.sessions.transcript import END, SetAside
from agentloop.storage.database import Row, Tx

_QUOTED_CHARACTERS = 600
_OPEN = "approved IS NULL AND expires_at > ? AND entry_id IN (SELECT id FROM inbox WHERE stopped_by IS NULL)"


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
class Scheduled:
    id: int
    session: str
    person: str
    prompt: str
    timing: Timing
    next_at: float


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
        rows = tx.rows(f"SELECT * FROM approvals WHERE {_OPEN} ORDER BY id LIMIT ?", now, PAGE)
        questions = [Question(row["id"], row["chat"], row["question"], row["expires_at"] - now) for row in rows]
        return Attention(questions, len(pairing.waiting(tx, now)))

    now = parts.clock.now()
    return await parts.db.read(read)


async def answer(parts: Parts, approval_id: int, approved: bool) -> None:
    sql, now = f"UPDATE approvals SET approved = ? WHERE id = ? AND {_OPEN}", parts.clock.now()
    if not await parts.db.write(lambda tx: tx.execute(sql, int(approved), approval_id, now)):
        raise NotFoundError(f"Request {approval_id} is no longer waiting.")


async def pairing_requests(parts: Parts) -> list[pairing.Request]:
    return await parts.db.read(pairing.waiting, parts.clock.now())


async def members(parts: Parts, skipped: int) -> Page[Member]:
    def member(row: Row) -> Member:
        return Member(row["person"], row["role"], bool(row["paired"]), row["name"])

    sql = "SELECT * FROM members ORDER BY person, paired LIMIT ? OFFSET ?"
    return await parts.db.read(lambda tx: page_of(tx.rows(sql, FETCHED, skipped), member, lambda _: skipped + PAGE))


async def let_in(parts: Parts, code: str, role: Role) -> None:
    await parts.db.write(pairing.approve, code, role, parts.clock.now())


async def shut_out(parts: Parts, person: str) -> None:
    """Turn down a request, or withdraw a pairing."""
    await parts.db.write(pairing.revoke, person)


async def scheduled(parts: Parts, before: int = END) -> Page[Scheduled]:
    """The newest first."""

    def item(row: Row) -> Scheduled:
        timing = Timing(row["every_seconds"], row["cron"], row["timezone"])
        return Scheduled(row["id"], row["session"], row["person"], row["prompt"], timing, row["next_at"])

    sql = "SELECT * FROM schedules WHERE id < ? ORDER BY id DESC LIMIT ?"
    return await parts.db.read(lambda tx: page_of(tx.rows(sql, before, FETCHED), item))


async def cancel_schedule(parts: Parts, schedule_id: int) -> None:
    def cancel(tx: Tx) -> None:
        if (row := tx.row("SELECT session, person FROM schedules WHERE id = ?", schedule_id)) is None:
            raise NotFoundError(f"There is no schedule {schedule_id}.")
        schedules.cancel(tx, row["session"], schedule_id, row["person"], "owner")

    await parts.db.write(cancel)


async def set_aside(parts: Parts, before: int = END) -> Page[Unanswered]:
    """The newest first. A schedule's turn that had nothing to say is set aside too, but is no fault."""

    def item(row: Row) -> Unanswered:
        return Unanswered(row["id"], row["key"], row["person"], row["text"], row["sent_at"], row["set_aside"])

    sql = f"""SELECT m.id, m.person, m.sent_at, m.set_aside, SUBSTR(m.content, 1, {_QUOTED_CHARACTERS}) AS text, s.key
              FROM messages m JOIN sessions s ON s.id = m.session_id
              WHERE m.set_aside <> 'silent' AND m.role = 'user' AND m.id < ? ORDER BY m.id DESC LIMIT ?"""
    return await parts.db.read(lambda tx: page_of(tx.rows(sql, before, FETCHED), item))
