"""One session's transcript and summaries."""

from dataclasses import dataclass
from typing import Literal

from agentloop.admin.paging import FETCHED, Page, page_of
from agentloop.admin.parts import Parts
from agentloop.bus import edits
from agentloop.sessions import renditions, summaries, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.sessions.summaries import SummaryKind
from agentloop.sessions.transcript import END, Message
from agentloop.storage.database import Row, Tx

_MESSAGES = 60
_LEAD_IN = 10
Standing = Literal["in_prompt", "rolled_up", "still_live", "dropped", "unused"]


@dataclass(frozen=True, slots=True)
class Cover:
    """A summary, the messages that it covers, and whether the next prompt holds it."""

    id: int
    kind: SummaryKind
    text: str
    first_id: int
    last_id: int
    first_turn: int | None
    last_turn: int | None
    standing: Standing
    is_owed: bool


@dataclass(frozen=True, slots=True)
class Stretch:
    """Consecutive messages of a transcript."""

    messages: list[Message]
    covers: list[Cover]
    cleared_to: int
    dropped_to: int
    previous_id: int
    """Of the message before these, or 0."""
    has_later: bool


async def stretch(parts: Parts, key: str, *, before: int = END, after: int | None = None) -> Stretch:
    """The messages that follow `after`, or else those that lead up to `before`."""

    def read(tx: Tx) -> Stretch:
        session = sessions.require(tx, key)
        start = _back_from(tx, session, before, _MESSAGES) if after is None else after
        return _stretch(parts, tx, session, start, before)

    return await parts.db.read(read)


async def stretch_around(parts: Parts, key: str, message_id: int) -> Stretch:
    def read(tx: Tx) -> Stretch:
        session = sessions.require(tx, key)
        return _stretch(parts, tx, session, _back_from(tx, session, message_id, _LEAD_IN), END)

    return await parts.db.read(read)


async def message(parts: Parts, key: str, message_id: int) -> Message:
    return await parts.db.read(
        lambda tx: renditions.attach(tx, edits.required(tx, sessions.require(tx, key), message_id))
    )


async def covers(parts: Parts, key: str, before: int = END) -> Page[Cover]:
    """Rollups too, the last written first."""

    def read(tx: Tx) -> Page[Cover]:
        session = sessions.require(tx, key)
        sql = "SELECT * FROM summaries WHERE session_id = ? AND id < ? ORDER BY id DESC LIMIT ?"
        return page_of(tx.rows(sql, session.id, before, FETCHED), lambda row: _cover(parts, tx, session, row))

    return await parts.db.read(read)


def _back_from(tx: Tx, session: Session, message_id: int, count: int) -> int:
    """The message before the `count` that precede this one, or 0."""
    sql = "SELECT id FROM messages WHERE session_id = ? AND id < ? ORDER BY id DESC LIMIT 1 OFFSET ?"
    return tx.value(sql, session.id, message_id, count) or 0


def _stretch(parts: Parts, tx: Tx, session: Session, after: int, before: int) -> Stretch:
    found = transcript.following(tx, session.id, after, _MESSAGES + 1)
    shown = [renditions.attach(tx, each) for each in found[:_MESSAGES] if each.id < before]
    covering: list[Cover] = []
    if shown:
        opening = summaries.latest(tx, session.id, shown[0].id)
        rows = tx.rows(
            """SELECT * FROM summaries WHERE session_id = ? AND first_id BETWEEN ? AND ? AND last_id >= ?
               AND kind <> 'rollup' ORDER BY first_id""",
            *(session.id, opening.first_id if opening else 0, shown[-1].id, shown[0].id),
        )
        covering = [_cover(parts, tx, session, row) for row in rows]
    previous_id = _back_from(tx, session, shown[0].id, 0) if shown else 0
    return Stretch(shown, covering, session.cleared_to, session.dropped_to, previous_id, len(found) > len(shown))


def _cover(parts: Parts, tx: Tx, session: Session, row: Row) -> Cover:
    edge = "SELECT turn FROM messages WHERE session_id = ? AND id BETWEEN ? AND ? ORDER BY id {} LIMIT 1"
    first_turn, last_turn = (
        tx.value(edge.format(order), session.id, row["first_id"], row["last_id"]) for order in ("ASC", "DESC")
    )
    return Cover(
        id=row["id"],
        kind=row["kind"],
        text=row["text"],
        first_id=row["first_id"],
        last_id=row["last_id"],
        first_turn=first_turn,
        last_turn=last_turn,
        standing=_standing(session, row, carry_digest=parts.config.compaction.carry_digest),
        is_owed=row["attempts"] > 0 or row["retry_at"] is not None,
    )


def _standing(session: Session, row: Row, *, carry_digest: bool) -> Standing:
    if row["first_id"] <= session.dropped_to:
        return "dropped"
    if row["rolled_into"] is not None:
        return "rolled_up"
    if row["first_id"] > session.cleared_to:
        return "still_live"
    is_sent = row["kind"] != "nothing" and (carry_digest or session.note_since is not None)
    return "in_prompt" if is_sent else "unused"
